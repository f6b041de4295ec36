// Scans. A team goes along its piece a tile at a time. Each member folds RUN consecutive elements,
// the team scans those states, and each member then redoes its run from the state that enters it.
// For lines in pieces, a first launch leaves each piece's own state for the others to start from.

constexpr int RUN = 8;

// The state of a stretch of a line. An empty stretch is never joined, because its zeros would meet
// any infinity in the other.
template <class Scan>
struct Stretch {
  typename Scan::State state;
  bool some;

  __device__ __forceinline__ static Stretch empty() { return {Scan::start(), false}; }

  __device__ __forceinline__ Stretch then(const Stretch& next) const {
    if (!some) return next;
    return next.some ? Stretch{Scan::join(state, next.state), true} : *this;
  }
};

struct ScanArguments {
  const X* x;
  const Y* y;
  Out* out;
  Forward::State* forward;      // [line][piece]
  Backward::State* backward;    // [line][piece]
  Forward::State* checkpoints;  // [tile][line]
  i64 stride, exclusive;
  Teams teams;
  Axes<1> lines;
};

// One member's view of the tile that starts at `position`.
struct Tile {
  const Seat& seat;
  i64 origin, stride;
  int length, count;  // of the tile, and of this member's run

  __device__ __forceinline__ Tile(const ScanArguments& args, const Seat& seat, i64 position)
      : seat(seat), stride(args.stride) {
    origin = seat.spare ? 0 : args.lines.locate(seat.line).w[0] + position * stride;
    length = seat.spare ? 0 : int(smaller(seat.end - position, RUN * seat.team));
    count = length - RUN * seat.member;
  }

  // Memory is touched member by member, which coalesces, and turned into runs in shared memory.
  template <class Element>
  __device__ __forceinline__ Element& staged(int index) const {
    return reinterpret_cast<Element*>(stage())[seat.thread_of(index / RUN) * (RUN + 1) + index % RUN];
  }

  __device__ __forceinline__ static char* stage() {
    __shared__ Words<double, 2> memory[THREADS * (RUN + 1) * WIDEST / 16];
    return reinterpret_cast<char*>(memory);
  }

  template <class Element>
  __device__ __forceinline__ void read(const Element* array, Element (&run)[RUN]) const {
    __syncthreads();
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const int index = k * seat.team + seat.member;
      staged<Element>(index) = index < length ? array[origin + index * stride] : Element{};
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < RUN; k++) run[k] = staged<Element>(RUN * seat.member + k);
  }

  __device__ __forceinline__ void write(Out* array, const Out (&run)[RUN]) const {
    __syncthreads();
#pragma unroll
    for (int k = 0; k < RUN; k++) staged<Out>(RUN * seat.member + k) = run[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const int index = k * seat.team + seat.member;
      if (index < length) array[origin + index * stride] = staged<Out>(index);
    }
  }
};

// Gives what enters this member's stretch, and moves `carry` past the whole team's.
template <class Scan>
__device__ __forceinline__ Stretch<Scan> relay(
    const Seat& seat, Stretch<Scan> own, Stretch<Scan>& carry) {
  Stretch<Scan>* stretches = reinterpret_cast<Stretch<Scan>*>(Tile::stage());
  static_assert(sizeof own <= (RUN + 1) * WIDEST, "a state must fit in a run's shared memory");
  const int way = Scan::BACKWARD ? -1 : 1, last = Scan::BACKWARD ? 0 : seat.team - 1;
  const int earlier = Scan::BACKWARD ? seat.team - 1 - seat.member : seat.member;
  for (int reach = 1;; reach *= 2) {
    __syncthreads();
    stretches[threadIdx.x] = own;
    __syncthreads();
    if (reach >= seat.team) break;
    if (reach <= earlier) own = stretches[seat.thread_of(seat.member - way * reach)].then(own);
  }
  const Stretch<Scan> entering =
      earlier ? carry.then(stretches[seat.thread_of(seat.member - way)]) : carry;
  carry = carry.then(stretches[seat.thread_of(last)]);
  return entering;
}

// The same for a tile, whose elements are in `x` and `y`.
template <class Scan>
__device__ __forceinline__ typename Scan::State enter_run(
    const Tile& tile, const X (&x)[RUN], const Y (&y)[RUN], Stretch<Scan>& carry) {
  Stretch<Scan> own = {Scan::start(), tile.count > 0};
#pragma unroll
  for (int turn = 0; turn < RUN; turn++) {
    const int k = Scan::BACKWARD ? RUN - 1 - turn : turn;
    if (k < tile.count) own.state = Scan::step(own.state, x[k], y[k]);
  }
  return relay(tile.seat, own, carry).state;
}

// The join of the pieces that the scan crosses before it reaches this block's.
template <class Scan>
__device__ __forceinline__ Stretch<Scan> enter_piece(
    const Seat& seat, i64 pieces, const typename Scan::State* states) {
  Stretch<Scan> own = Stretch<Scan>::empty(), carry = own;
  if (pieces == 1) return carry;
  const i64 share = (pieces - 1) / seat.team + 1;
  for (i64 turn = 0; turn < share && !seat.spare; turn++) {
    const i64 piece = seat.member * share + (Scan::BACKWARD ? share - 1 - turn : turn);
    if (Scan::BACKWARD ? seat.piece < piece && piece < pieces : piece < seat.piece) {
      own = own.then({states[seat.line * pieces + piece], true});
    }
  }
  relay(seat, own, carry);
  return carry;
}

extern "C" __global__ void __launch_bounds__(THREADS)
summarise(const __grid_constant__ ScanArguments args) {
  const Seat seat(args.teams);
  auto forward = Stretch<Forward>::empty();
  [[maybe_unused]] auto backward = Stretch<Backward>::empty();
  for (i64 position = seat.begin; position < seat.end; position += RUN * seat.team) {
    const Tile tile(args, seat, position);
    X x[RUN];
    Y y[RUN] = {};
    tile.read(args.x, x);
    if (INPUTS > 1) tile.read(args.y, y);
    enter_run(tile, x, y, forward);
#if TWO_WAY
    auto own = Stretch<Backward>::empty();
    enter_run(tile, x, y, own);
    backward = own.then(backward);
#endif
  }
  if (seat.member || seat.spare) return;
  args.forward[seat.line * args.teams.pieces + seat.piece] = forward.state;
#if TWO_WAY
  args.backward[seat.line * args.teams.pieces + seat.piece] = backward.state;
#endif
}

#if !TWO_WAY

extern "C" __global__ void __launch_bounds__(THREADS)
scan(const __grid_constant__ ScanArguments args) {
  const Seat seat(args.teams);
  auto carry = enter_piece<Forward>(seat, args.teams.pieces, args.forward);
  for (i64 position = seat.begin; position < seat.end; position += RUN * seat.team) {
    const Tile tile(args, seat, position);
    X x[RUN];
    Y y[RUN] = {};
    Out out[RUN];
    tile.read(args.x, x);
    if (INPUTS > 1) tile.read(args.y, y);
    auto state = enter_run(tile, x, y, carry);
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const auto next = Forward::step(state, x[k], y[k]);
      out[k] = finish(args.exclusive ? state : next);
      state = next;
    }
    tile.write(args.out, out);
  }
}

#else

// Goes forward, keeping only the state before each tile, and redoes each tile on the way back.
extern "C" __global__ void __launch_bounds__(THREADS)
scan(const __grid_constant__ ScanArguments args) {
  const Seat seat(args.teams);
  const i64 length = RUN * seat.team, first = seat.begin / length, last = (seat.end - 1) / length;
  auto forward = enter_piece<Forward>(seat, args.teams.pieces, args.forward);
  auto backward = enter_piece<Backward>(seat, args.teams.pieces, args.backward);
  X x[RUN];
  Y y[RUN] = {};
  for (i64 index = first; index < last; index++) {
    const Tile tile(args, seat, index * length);
    if (!seat.member && !seat.spare) {
      args.checkpoints[index * args.teams.lines + seat.line] = forward.state;
    }
    tile.read(args.x, x);
    enter_run(tile, x, y, forward);
  }
  for (i64 index = last; index >= first; index--) {
    const Tile tile(args, seat, index * length);
    if (index < last && !seat.spare) {
      forward = {args.checkpoints[index * args.teams.lines + seat.line], index > 0};
    }
    tile.read(args.x, x);
    tile.read(args.y, y);
    Forward::State before[RUN];
    before[0] = enter_run(tile, x, y, forward);
#pragma unroll
    for (int k = 1; k < RUN; k++) before[k] = Forward::step(before[k - 1], x[k - 1], y[k - 1]);
    auto after = enter_run(tile, x, y, backward);
    Out out[RUN] = {};
#pragma unroll
    for (int k = RUN - 1; k >= 0; k--) {
      if (k < tile.count) {
        out[k] = meet(before[k], after, x[k], y[k]);
        after = Backward::step(after, x[k], y[k]);
      }
    }
    tile.write(args.out, out);
  }
}

#endif

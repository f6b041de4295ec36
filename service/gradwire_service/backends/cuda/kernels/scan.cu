// Scans. A team goes along its piece a tile at a time. Each member folds a run of RUN consecutive
// elements, the team scans those states, and each member then rescans its run from the state that
// enters it. For lines in pieces, a first launch leaves each piece's own state for the others.
//
// A tile is padded with zeros past the end of its line. Going forward they come after everything
// that matters, and going backward they leave the starting state's effect as it is.

struct Arguments {
  const X* x;
  const Y* y;
  const Z* z;
  Out* out;
  Forward::State* forward;      // [piece][line]
  Backward::State* backward;    // [piece][line]
  Forward::State* checkpoints;  // [tile][line]
  i64 outer;
  Divisor inner;
  i64 outer_stride, stride, exclusive;
  Partition partition;
};

struct Run {
  X x[RUN];
  Y y[RUN];
  Z z[RUN];
};

// One thread's line, and its reads and writes of the tile that starts at a position.
//
// If a warp's lanes are 32 neighbouring lines, each reads its own run. Otherwise the elements are
// striped: the warp reads consecutive memory together, and makes runs of it in shared memory.
struct Line {
  const Arguments& args;
  const Worker& me;
  i64 number, count, base;
  int groups;  // from the warp's first to the array's last, or more than a warp can have
  bool idle;   // past the last line; such a thread still takes part in shuffles and barriers

  __device__ __forceinline__ Line(const Arguments& args, const Worker& me)
      : args(args), me(me) {
    const i64 inner = ROWS ? 1 : args.inner.value;
    count = args.outer * inner;
    if (direct()) {
      number = me.group * WARP + me.neighbour;
      const i64 outer = args.inner.quotient(number);
      base = outer * args.outer_stride + (number - outer * inner);
      groups = number < count;
      idle = !groups;
    } else {
      const i64 first_group = me.group - (me.lane >> (me.log_width + me.log_team));
      number = me.group * inner + me.neighbour;
      base = first_group * args.outer_stride + me.neighbour;
      groups = me.neighbour < inner ? int(minimum<i64>(args.outer - first_group, WARP)) : 0;
      idle = me.group >= args.outer || me.neighbour >= inner;
    }
  }

  __device__ __forceinline__ bool direct() const { return me.width == WARP; }

  __device__ __forceinline__ int tile() const { return RUN * me.team; }

  // The members that have at least one element of the tile.
  __device__ __forceinline__ int members(i64 position) const {
    return (int(minimum<i64>(me.end - position, tile())) + RUN - 1) / RUN;
  }

  // Calls visit(k, element) for those of this lane's RUN striped elements that are in the array.
  template <class Element, class Visit>
  __device__ __forceinline__ void for_each_striped(Element* array, i64 position, Visit visit) const {
    const int lanes = WARP >> me.log_width, own = me.lane >> me.log_width;
    position += (me.member & -me.team_in_warp) * RUN;
    array += base + position * args.stride;
    const int length = int(minimum<i64>(me.end - position, RUN * WARP));
    if (me.team_in_warp == lanes) {
      const int left = groups > 0 ? length - own : 0;
      const auto walk = [&](i64 stride) {
        Element* element = array + own * stride;
#pragma unroll
        for (int k = 0; k < RUN; k++, element = advance(element, lanes * stride)) {
          if (k * lanes < left) visit(k, *element);
        }
      };
      // A constant stride becomes part of each instruction.
      !ROWS ? walk(args.stride) : args.stride > 0 ? walk(1) : walk(-1);
    } else {  // the warp holds several short lines whole, so the offsets are small
      const int log_tile = me.log_team + LOG_RUN;
#pragma unroll
      for (int k = 0; k < RUN; k++) {
        const int group = (k * lanes + own) >> log_tile, index = (k * lanes + own) & (tile() - 1);
        const int offset = group * int(args.outer_stride) + index * int(args.stride);
        if (group < groups && index < length) visit(k, *advance(array, offset));
      }
    }
  }

  // The warp's elements in the order of memory, with gaps that keep lanes in different banks.
  template <class Element>
  __device__ __forceinline__ Element* staging() const {
    return reinterpret_cast<Element*>(staging_bytes(me.warp));
  }

  __device__ __forceinline__ static char* staging_bytes(int warp) {
    __shared__ Words<double, 2> memory[WARPS][WARP * (RUN + 1) * WIDEST / 16];
    return reinterpret_cast<char*>(memory[warp]);
  }

  __device__ __forceinline__ int striped_slot(int k) const {
    return k * (WARP + WARP / RUN) + me.lane + me.lane / RUN;
  }

  __device__ __forceinline__ int run_slot(int k) const {
    if (ROWS) return me.lane * (RUN + 1) + k;
    const int index = (((me.lane >> me.log_width) * RUN + k) << me.log_width) + me.neighbour;
    return index + (index >> LOG_RUN);
  }

  template <class Element>
  __device__ __forceinline__ void load(const Element* array, i64 at, Element (&into)[RUN]) const {
#pragma unroll
    for (Element& element : into) element = {};
    for_each_striped(array, at, [&](int k, const Element& element) { into[k] = element; });
  }

  template <class Element>
  __device__ __forceinline__ void striped_to_run(Element (&elements)[RUN]) const {
    if (direct()) return;
    __syncwarp();
#pragma unroll
    for (int k = 0; k < RUN; k++) staging<Element>()[striped_slot(k)] = elements[k];
    __syncwarp();
#pragma unroll
    for (int k = 0; k < RUN; k++) elements[k] = staging<Element>()[run_slot(k)];
  }

  __device__ __forceinline__ Run read(i64 position, int inputs = INPUTS) const {
    Run run = {};
    load(args.x, position, run.x);
    if (inputs > 1) load(args.y, position, run.y);
    if (inputs > 2) load(args.z, position, run.z);
    striped_to_run(run.x);
    if (inputs > 1) striped_to_run(run.y);
    if (inputs > 2) striped_to_run(run.z);
    return run;
  }

  __device__ __forceinline__ void write(i64 position, Out (&out)[RUN]) const {
    if (!direct()) {
      __syncwarp();
#pragma unroll
      for (int k = 0; k < RUN; k++) staging<Out>()[run_slot(k)] = out[k];
      __syncwarp();
#pragma unroll
      for (int k = 0; k < RUN; k++) out[k] = staging<Out>()[striped_slot(k)];
    }
    for_each_striped(args.out, position, [&](int k, Out& element) { element = out[k]; });
  }
};

// Scans the states of a team's first `members`, of which the one that the scan reaches first has
// started from `carry`. Gives the state that enters this member, and moves `carry` past them all.
// The other members' states are never joined to those, since their zeros could meet an infinity.
template <class Scan, class State = typename Scan::State>
__device__ __forceinline__ State scan_team(const Worker& me, int members, State own, State& carry) {
  constexpr int EARLIER = Scan::BACKWARD ? 1 : -1, WIDTH = ROWS ? 1 : WARP;
  __shared__ State of_warps[WARPS][WIDTH], of_teams[WARPS / 2][WIDTH];
  const int place = me.member & (me.team_in_warp - 1), last = Scan::BACKWARD ? 0 : members - 1;
  const int earlier_in_warp =
      Scan::BACKWARD ? minimum(me.team_in_warp - place, members - me.member) - 1 : place;
  State entering = carry;
  if (me.team_in_warp > 1) {
#pragma unroll 1
    for (int reach = 1; reach < me.team_in_warp; reach *= 2) {
      const State other = shuffle(own, me.lane + EARLIER * reach * me.width);
      if (reach <= earlier_in_warp) own = Scan::join(other, own);
    }
    const State previous = shuffle(own, me.lane + EARLIER * me.width);
    if (earlier_in_warp > 0) entering = previous;
  }
  if (me.team == me.team_in_warp) {
    carry = shuffle(own, me.lane + (last - me.member) * me.width);
    return entering;
  }

  const int log_in_warp = LOG_WARP - me.log_width, warp_in_team = me.member >> log_in_warp;
  const int earlier_warps =
      Scan::BACKWARD ? ((members - 1) >> log_in_warp) - warp_in_team : warp_in_team;
  if (place == (Scan::BACKWARD ? 0 : me.team_in_warp - 1)) of_warps[me.warp][me.neighbour] = own;
  __syncthreads();
  if (earlier_warps > 0) {
    State before = of_warps[me.warp + EARLIER * earlier_warps][me.neighbour];
#pragma unroll 1
    for (int k = earlier_warps - 1; k > 0; k--) {
      before = Scan::join(before, of_warps[me.warp + EARLIER * k][me.neighbour]);
    }
    if (me.member == last) own = Scan::join(before, own);
    entering = earlier_in_warp > 0 ? Scan::join(before, entering) : before;
  }
  State& of_team = of_teams[(me.warp - warp_in_team) / 2][me.neighbour];
  if (me.member == last) of_team = own;
  __syncthreads();
  carry = of_team;
  return entering;
}

template <class Scan>
__device__ __forceinline__ bool is_ordinary(const Run& run) {
  bool all = true;
#pragma unroll
  for (int k = 0; k < RUN; k++) all &= Scan::is_ordinary(run.x[k], run.y[k]);
  return all;
}

template <class Steps, bool BACKWARD, class State>
__device__ __forceinline__ State fold(State state, const Run& run) {
#pragma unroll
  for (int turn = 0; turn < RUN; turn++) {
    const int k = BACKWARD ? RUN - 1 - turn : turn;
    state = Steps::step(state, run.x[k], run.y[k], run.z[k]);
  }
  return state;
}

// The state that enters this member's run. Moves `carry` past the tile.
template <class Scan, class State = typename Scan::State>
__device__ __forceinline__ State enter_run(
    const Worker& me, int members, const Run& run, bool ordinary, State& carry) {
  using Shortcut = typename Scan::Shortcut;
  State own = me.member == (Scan::BACKWARD ? members - 1 : 0) ? carry : Scan::start();
  if (ordinary && Shortcut::admits(own)) {
    own = Shortcut::leave(fold<Shortcut, Scan::BACKWARD>(Shortcut::enter(own), run));
  } else {  // rare
    own = fold<Scan, Scan::BACKWARD>(own, run);
  }
  return scan_team<Scan>(me, members, own, carry);
}

// The join of the pieces that the scan crosses before it reaches this block's.
template <class Scan, class State = typename Scan::State>
__device__ __forceinline__ State enter_piece(const Line& line, const State* states) {
  const Worker& me = line.me;
  const int first = Scan::BACKWARD ? int(me.piece) + 1 : 0;
  const int count = Scan::BACKWARD ? int(line.args.partition.pieces) - first : int(me.piece);
  State own = Scan::start(), carry = own;
  if (!count) return carry;
  const int each = ((count - 1) >> me.log_team) + 1, begin = me.member * each;
  const int mine = line.idle ? 0 : minimum(each, count - begin);
#pragma unroll 1
  for (int turn = 0; turn < mine; turn++) {
    const int piece = first + begin + (Scan::BACKWARD ? mine - 1 - turn : turn);
    const State next = states[piece * line.count + line.number];
    own = turn ? Scan::join(own, next) : next;
  }
  scan_team<Scan>(me, (count - 1) / each + 1, own, carry);
  return carry;
}

// Leaves each piece's own states in `forward` and `backward`.
__device__ __forceinline__ void reduce_pieces(const Arguments& args) {
  const Worker me(args.partition, ROWS ? 0 : int(args.partition.log_width));
  const Line line(args, me);
  auto forward = Forward::start();
  [[maybe_unused]] auto backward = Backward::start();
#pragma unroll 1
  for (i64 position = me.begin; position < me.end; position += line.tile()) {  // hot
    const Run run = line.read(position);
    const bool ordinary = is_ordinary<Backward>(run);
    enter_run<Forward>(me, me.team, run, ordinary, forward);
#if TWO_WAY
    auto tile = Backward::start();
    enter_run<Backward>(me, line.members(position), run, ordinary, tile);
    backward = position > me.begin ? Backward::join(tile, backward) : tile;
#endif
  }
  if (me.member || line.idle) return;
  args.forward[me.piece * line.count + line.number] = forward;
#if TWO_WAY
  args.backward[me.piece * line.count + line.number] = backward;
#endif
}

#if !TWO_WAY

template <class Steps, class State>
__device__ __forceinline__ void rescan(State state, const Run& run, bool exclusive, Out (&out)[RUN]) {
  Out previous = Steps::finish(state);
#pragma unroll
  for (int k = 0; k < RUN; k++) {
    state = Steps::step(state, run.x[k], run.y[k], run.z[k]);
    const Out next = Steps::finish(state);
    out[k] = exclusive ? previous : next;
    previous = next;
  }
}

__device__ __forceinline__ void scan(const Arguments& args) {
  const Worker me(args.partition, ROWS ? 0 : int(args.partition.log_width));
  const Line line(args, me);
  auto carry = enter_piece<Forward>(line, args.forward);
#pragma unroll 1
  for (i64 position = me.begin; position < me.end; position += line.tile()) {  // hot
    const Run run = line.read(position);
    const bool ordinary = is_ordinary<Forward>(run);
    const auto state = enter_run<Forward>(me, me.team, run, ordinary, carry);
    Out out[RUN];
    if (ordinary && Forward::Shortcut::admits(state)) {
      rescan<Forward::Shortcut>(Forward::Shortcut::enter(state), run, args.exclusive, out);
    } else {  // rare
      rescan<Forward>(state, run, args.exclusive, out);
    }
    line.write(position, out);
  }
}

#else

template <class Before, class After>
__device__ __forceinline__ void rescan(
    Forward::State entering, Backward::State after, const Run& run, Out (&out)[RUN]) {
  Forward::State before[RUN] = {entering};
#pragma unroll
  for (int k = 0; k < RUN - 1; k++) {
    before[k + 1] = Before::step(before[k], run.x[k], run.y[k], run.z[k]);
  }
#pragma unroll
  for (int k = RUN - 1; k >= 0; k--) {
    out[k] = After::meet(before[k], after, run.x[k], run.y[k]);
    after = After::step(after, run.x[k], run.y[k], run.z[k]);
  }
}

// Goes forward, keeping only the state before each tile, and rescans each tile on the way back.
__device__ __forceinline__ void scan(const Arguments& args) {
  using QuickForward = Forward::Shortcut;
  using QuickBackward = Backward::Shortcut;
  const Worker me(args.partition, ROWS ? 0 : int(args.partition.log_width));
  const Line line(args, me);
  const auto checkpoint = [&](i64 position) -> Forward::State& {
    return args.checkpoints[(position >> (me.log_team + LOG_RUN)) * line.count + line.number];
  };
  auto forward = enter_piece<Forward>(line, args.forward);
  i64 position = me.begin;
#pragma unroll 1
  for (; position + line.tile() < me.end; position += line.tile()) {  // hot
    if (!me.member && !line.idle) checkpoint(position) = forward;
    const Run run = line.read(position, 1);
    enter_run<Forward>(me, me.team, run, is_ordinary<Forward>(run), forward);
  }
  auto backward = enter_piece<Backward>(line, args.backward);
#pragma unroll 1
  for (; position >= me.begin; position -= line.tile()) {  // hot
    if (position + line.tile() < me.end && !me.member && !line.idle) forward = checkpoint(position);
    const Run run = line.read(position);
    const bool ordinary = is_ordinary<Backward>(run);
    const auto before = enter_run<Forward>(me, me.team, run, ordinary, forward);
    forward = Forward::start();  // which frees its registers until the next checkpoint
    const auto after = enter_run<Backward>(me, line.members(position), run, ordinary, backward);
    Out out[RUN];
    if (ordinary && QuickForward::admits(before) && QuickBackward::admits(after)) {
      rescan<QuickForward, QuickBackward>(
          QuickForward::enter(before), QuickBackward::enter(after), run, out);
    } else {  // rare
      rescan<Forward, Backward>(before, after, run, out);
    }
    line.write(position, out);
  }
}

#endif

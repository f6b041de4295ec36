// Scans. A team goes along its piece a tile at a time. For lines in pieces, a first launch leaves
// each piece's own state for the others.

#include "runs.cuh"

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

typedef RunOf<X, Y, Z> Run;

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
  const Worker me(args.partition, ROWS ? 0 : int(args.partition.log_width), blockIdx.x);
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

__device__ __forceinline__ void scan(const Arguments& args) {
  const Worker me(args.partition, ROWS ? 0 : int(args.partition.log_width), blockIdx.x);
  const Line line(args, me);
  auto carry = enter_piece<Forward>(line, args.forward);
#pragma unroll 1
  for (i64 position = me.begin; position < me.end; position += line.tile()) {  // hot
    Out out[RUN];
    scan_tile<Forward>(me, line.read(position), args.exclusive, carry, out);
    line.write(position, out);
  }
}

#else

// Goes forward, keeping only the state before each tile, and rescans each tile on the way back.
__device__ __forceinline__ void scan(const Arguments& args) {
  const Worker me(args.partition, ROWS ? 0 : int(args.partition.log_width), blockIdx.x);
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
    Out out[RUN];
    scan_tile_both_ways<Forward, Backward>(
        me, line.members(position), line.read(position), forward, backward, out);
    line.write(position, out);
  }
}

#endif

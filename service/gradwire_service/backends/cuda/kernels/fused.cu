// Fused kernels. A block takes a tile of rows through some stages, with barriers between them, and
// keeps their values in shared memory. The generated code that follows this file has a struct for
// each stage, and calls these templates in order.
//
// A stage works on `lines` of `steps` elements, and a team of threads shares each line. A stage
// that only maps has one line, which the whole block shares. Every thread takes part in every turn
// of a loop that has a shuffle or a barrier. One that has no line is `idle`, and touches no array.

#include "runs.cuh"

struct Arguments {
  char* array[ARRAYS];
  i64 number[NUMBERS];  // the sizes and strides that are too large to be in the code
  i64 turn;             // how many launches of this kernel have come before
};

__shared__ Pack<char, 16> locals[SHARED_BYTES / 16];

__device__ __forceinline__ char* shared_memory() { return reinterpret_cast<char*>(locals); }

// Room for each thread's total, for teams of several warps.
__device__ __forceinline__ void* exchange() {
  __shared__ Pack<char, 16> totals[THREADS * 3 * sizeof(double) / 16];
  return totals;
}

struct Tile {
  const Arguments& args;
  int block;     // among those that run these stages
  bool resumes;  // whether this block's partial sums have been stored before
  Index first;   // row
  int rows;
  i64 step;  // of a loop that the kernel runs
};

template <class Element>
__device__ __forceinline__ Element& element(char* array, Index index) {
  return reinterpret_cast<Element*>(array)[index];
}

// For a dividend that is not negative. The host supplies a reciprocal, as for a Divisor.
__device__ __forceinline__ Index quotient(Index dividend, i64 multiplier, i64 shift) {
  if (sizeof(Index) == 8) return Divisor{0, multiplier, shift}.quotient(dividend);
  return Index(u64(unsigned(dividend) * 2) * unsigned(multiplier) >> 32) >> int(shift);
}

// The blocks take turns at the tiles of this launch, which has `span` of the rows from `begin` on.
template <int TILE, class Work>
__device__ __forceinline__ void for_each_tile(
    Tile& tile, i64 rows, i64 begin, i64 span, int blocks, Work work) {
  const Index end = Index(minimum(begin + span, rows));
  tile.first = Index(minimum(begin, rows)) + tile.block * TILE;
#pragma unroll 1
  for (; tile.first < end; tile.first += blocks * TILE) {
    tile.rows = int(minimum<Index>(end - tile.first, TILE));
    work();
    tile.resumes = true;
  }
}

// One thread's part in a line.
template <class Stage>
struct Member {
  static constexpr int TEAM = 1 << Stage::LOG_TEAM, LINES = THREADS / TEAM;  // a block has at once
  const Tile& tile;
  const Worker me;
  const Index line;
  const bool idle;

  __device__ __forceinline__ Member(const Tile& tile, Index first_line)
      : tile(tile),
        me(Stage::LOG_WIDTH, Stage::LOG_TEAM),
        line(first_line + (int(me.group) << Stage::LOG_WIDTH) + me.neighbour),
        idle(!Stage::has_line(tile, line)) {}

  __device__ __forceinline__ bool leads() const { return !idle && !me.member; }

  // Calls visit(operands, step) for every TEAM-th step. A whole batch is loaded before any of it is
  // used, to keep the memory busy. In place of a step that is past the end, it has the first.
  template <class Visit>
  __device__ __forceinline__ void for_each_step(Visit visit) const {
    if (idle) return;
#pragma unroll 1
    for (Index first = me.member; first < Stage::steps(tile); first += Stage::BATCH * TEAM) {
      if constexpr (Stage::BATCH == 1) {
        if (!Stage::has_step(tile, first)) continue;
        visit(Stage::compute(Stage::load(tile, line, first)), first);
      } else {
        typename Stage::Inputs inputs[Stage::BATCH];
#pragma unroll
        for (int k = 0; k < Stage::BATCH; k++) {
          const Index step = first + k * TEAM;
          inputs[k] = Stage::load(tile, line, Stage::has_step(tile, step) ? step : 0);
        }
#pragma unroll
        for (int k = 0; k < Stage::BATCH; k++) {
          const Index step = first + k * TEAM;
          if (Stage::has_step(tile, step)) visit(Stage::compute(inputs[k]), step);
        }
      }
    }
  }

  template <class Value, class Merge>
  __device__ __forceinline__ Value merged(Value value, Merge merge) const {
    value = merge_team(me, value, reinterpret_cast<Value*>(exchange()), merge);
    if (me.team > me.team_in_warp) __syncthreads();  // before the next merge writes over these
    return value;
  }

  template <class Total>
  __device__ __forceinline__ Total merged(Total total) const {
    return merged(total, [](Total a, Total b) { return Stage::merge(a, b); });
  }
};

template <class Stage>
__device__ __forceinline__ void map_stage(const Tile& tile) {
  Member<Stage>(tile, 0).for_each_step(
      [&](const auto& results, Index step) { Stage::store(tile, 0, step, results); });
}

template <class Stage, class Peak, class Total>
__device__ __forceinline__ void add_terms(const Member<Stage>& member, Peak peak, Total& total) {
  member.for_each_step([&](const auto& x, Index) { total = Stage::add(total, x.p0, peak); });
}

template <class Stage>
__device__ __forceinline__ void reduce_stage(const Tile& tile) {
#pragma unroll 1
  for (Index first = 0; first < Stage::lines(tile); first += Member<Stage>::LINES) {
    const Member<Stage> member(tile, first);
    auto peak = Stage::lowest();
    if constexpr (Stage::HAS_PEAK) {
      member.for_each_step([&](const auto& x, Index) { peak = Stage::raise_peak(peak, x.p0); });
      peak = member.merged(peak, [](auto a, auto b) { return Stage::higher(a, b); });
    }
    typename Stage::Total total = {};
    add_terms(member, peak, total);
    total = member.merged(total);
    if constexpr (!Stage::SPREADS) {
      if (member.leads()) Stage::store(tile, member.line, 0, {Stage::finish(peak, total)});
    } else if (!member.idle) {
      const auto out_grad = Stage::compute(Stage::load(tile, member.line, 0)).p1;
      const auto factors = Stage::weigh(peak, total, out_grad);
      member.for_each_step([&](const auto& x, Index step) {
        Stage::store(tile, member.line, step, {Stage::share(x.p0, peak, factors)});
      });
    }
  }
}

// A sum across rows leaves a partial sum of each line for each block, which a later launch merges.

template <class Stage>
__device__ __forceinline__ typename Stage::Total resume_sum(const Member<Stage>& member) {
  if (member.tile.resumes && member.leads()) return Stage::partial(member.tile, member.line);
  return {};
}

template <class Stage, class Total>
__device__ __forceinline__ void suspend_sum(const Member<Stage>& member, Total total) {
  total = member.merged(total);
  if (member.leads()) Stage::partial(member.tile, member.line) = total;
}

// Such a sum whose totals stay in registers from a block's first tile to its last.
template <class Stage, int COUNT>
struct RunningSum {
  typename Stage::Total totals[COUNT];

  template <class Visit>
  __device__ __forceinline__ void for_each_total(const Tile& tile, Visit visit) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) visit(Member<Stage>(tile, k * Member<Stage>::LINES), totals[k]);
  }

  __device__ __forceinline__ RunningSum(const Tile& tile) {
    for_each_total(tile, [](const auto& member, auto& total) { total = resume_sum(member); });
  }

  __device__ __forceinline__ void add(const Tile& tile) {
    for_each_total(
        tile, [](const auto& member, auto& total) { add_terms(member, Stage::lowest(), total); });
  }

  __device__ __forceinline__ void suspend(const Tile& tile) {
    for_each_total(tile, [](const auto& member, auto& total) { suspend_sum(member, total); });
  }
};

// One with too many lines for that, whose totals go back to memory after each tile.
template <class Stage>
__device__ __forceinline__ void sum_stage(const Tile& tile) {
#pragma unroll 1
  for (Index first = 0; first < Stage::lines(tile); first += Member<Stage>::LINES) {
    const Member<Stage> member(tile, first);
    auto total = resume_sum(member);
    add_terms(member, Stage::lowest(), total);
    suspend_sum(member, total);
  }
}

// A member's runs of a line that is scanned.
template <class Stage>
struct Runs : Member<Stage> {
  static constexpr int LENGTH = RUN * Member<Stage>::TEAM;  // of the part that a team takes at once

  __device__ __forceinline__ Runs(const Tile& tile, Index first) : Member<Stage>(tile, first) {}

  template <class Visit>
  __device__ __forceinline__ void for_each(Index position, Visit visit) const {
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const Index step = position + this->me.member * RUN + k;
      if (!this->idle && step < Stage::steps(this->tile)) visit(k, step);
    }
  }

  __device__ __forceinline__ auto read(Index position) const {
    typedef typename Stage::Operands Operands;
    RunOf<decltype(Operands::p0), decltype(Operands::p1), decltype(Operands::p2)> run = {};
    for_each(position, [&](int k, Index step) {
      const Operands operands = Stage::compute(Stage::load(this->tile, this->line, step));
      run.x[k] = operands.p0, run.y[k] = operands.p1, run.z[k] = operands.p2;
    });
    return run;
  }

  template <class Out>
  __device__ __forceinline__ void write(Index position, const Out (&out)[RUN]) const {
    for_each(position, [&](int k, Index step) {
      Stage::store(this->tile, this->line, step, {out[k]});
    });
  }
};

template <class Stage>
__device__ __forceinline__ void scan_stage(const Tile& tile) {
  typedef typename Stage::Forward Forward;
  typedef typename Stage::Backward Backward;
  constexpr int LENGTH = Runs<Stage>::LENGTH;
  const Index n = Stage::steps(tile);
#pragma unroll 1
  for (Index first = 0; first < Stage::lines(tile); first += Member<Stage>::LINES) {
    const Runs<Stage> runs(tile, first);
    const Worker& me = runs.me;
    decltype(Stage::Outputs::p0) out[RUN];
    auto carry = Backward::start();
    if constexpr (!Backward::BACKWARD) {
#pragma unroll 1
      for (Index position = 0; position < n; position += LENGTH) {
        scan_tile<Forward>(me, runs.read(position), Stage::EXCLUSIVE, carry, out);
        runs.write(position, out);
      }
    } else {  // A fused line has only a few parts, so each finds the state before it anew.
#pragma unroll 1
      for (Index position = (n - 1) & -LENGTH; position >= 0; position -= LENGTH) {
        auto forward = Forward::start();
#pragma unroll 1
        for (Index earlier = 0; LENGTH == RUN * THREADS && earlier < position; earlier += LENGTH) {
          const auto run = runs.read(earlier);
          enter_run<Forward>(me, me.team, run, is_ordinary<Forward>(run), forward);
        }
        const int members = (int(minimum<Index>(n - position, LENGTH)) + RUN - 1) / RUN;
        const auto run = runs.read(position);
        scan_tile_both_ways<Forward, Backward>(me, members, run, forward, carry, out);
        runs.write(position, out);
      }
    }
  }
}

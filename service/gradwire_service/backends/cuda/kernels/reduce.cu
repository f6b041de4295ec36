// The stages of a reduction. Whole lines go through all of them in one launch. Lines in pieces
// take a launch for each, and every block merges what the previous launch left for its line.

constexpr int PEAKS = 1, TOTALS = 2, RESULTS = 4;

struct ReduceArguments {
  const X* x;
  Out* out;
  const Out* out_grad;
  double* peaks;  // [line][piece]
  Total* totals;  // [line][piece]
  i64 stages;
  Teams teams;
  Axes<1> kept, reduced;
};

// Every member gets the same merge of the team's values.
template <class Value, class Merge>
__device__ __forceinline__ Value pool(const Seat& seat, Value value, Merge merge) {
  __shared__ Value values[THREADS];
  if (seat.team == 1) return value;
  __syncthreads();
  values[threadIdx.x] = value;
  for (int half = seat.team / 2; half; half /= 2) {
    __syncthreads();
    if (seat.member < half) {
      values[threadIdx.x] = value = merge(value, values[seat.thread_of(seat.member + half)]);
    }
  }
  __syncthreads();
  return values[seat.thread_of(0)];
}

extern "C" __global__ void __launch_bounds__(THREADS)
reduce(const __grid_constant__ ReduceArguments args) {
  const Seat seat(args.teams);
  if (!SPREADS && args.stages == RESULTS && seat.piece) return;
  const i64 base = seat.spare ? 0 : args.kept.locate(seat.line).w[0];
  const i64 first = seat.begin + seat.member, end = seat.spare ? 0 : seat.end;
  const i64 pieces = seat.spare ? 0 : args.teams.pieces, slot = seat.line * pieces;
  const bool leads = !seat.member && !seat.spare;

  Working summit = lowest();
  if (args.stages & PEAKS) {
#pragma unroll 4
    for (i64 r = first; r < end; r += seat.team) {
      summit = climb(summit, args.x[base + args.reduced.locate(r).w[0]]);
    }
  } else {
    for (i64 piece = seat.member; piece < pieces; piece += seat.team) {
      summit = higher(summit, Working(args.peaks[slot + piece]));
    }
  }
  const double peak = pool(seat, summit, [](Working a, Working b) { return higher(a, b); });
  if (args.stages == PEAKS) {
    if (leads) args.peaks[slot + seat.piece] = peak;
    return;
  }

  Total total = {};
  if (args.stages & TOTALS) {
#pragma unroll 4
    for (i64 r = first; r < end; r += seat.team) {
      total = add(total, args.x[base + args.reduced.locate(r).w[0]], peak);
    }
  } else {
    for (i64 piece = seat.member; piece < pieces; piece += seat.team) {
      total = merge(total, args.totals[slot + piece]);
    }
  }
  total = pool(seat, total, [](Total a, Total b) { return merge(a, b); });
  if (args.stages == TOTALS) {
    if (leads) args.totals[slot + seat.piece] = total;
    return;
  }

#if SPREADS
  if (seat.spare) return;
  const auto factors = weigh(peak, total, args.out_grad[seat.line]);
#pragma unroll 4
  for (i64 r = first; r < end; r += seat.team) {
    const i64 at = base + args.reduced.locate(r).w[0];
    args.out[at] = share(args.x[at], peak, factors);
  }
#else
  if (leads) args.out[seat.line] = finish(peak, total);
#endif
}

// Reductions, in three stages. Whole lines go through all of them in one launch. Lines in pieces
// take a launch for each, and every block merges what the earlier launches left for its line.
//
// FIRST_PASS finds the peak, and adds up terms that are scaled to the peak so far.
// SECOND_PASS adds them up again, but only on lines whose peak is not scalable.
// RESULTS writes one result for the line, or reads the line again to spread it over the elements.

constexpr int FIRST_PASS = 1, SECOND_PASS = 2, RESULTS = 4;

struct Arguments {
  const X* x;
  const Out* out_grad;  // read only if the reduction spreads
  Out* out;
  double* peaks;  // [piece][line]
  Total* totals;  // [piece][line]
  i64 lines;
  Partition partition;
  Axes<2, MAX_RANK> kept;  // of x, and of the array that has an element for each line
  Axes<1, MAX_RANK> reduced;
  i64 stages;
  i64 blocks, blocks_at_once, turn;  // of these stages, and how many launches have come before
};

// Up to LOADS packs of a thread's elements. All are loaded before any is used.
struct Batch {
  Pack<X, PACK> packs[LOADS];
  i64 at[LOADS];
  int count;

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int k = 0; k < LOADS; k++) {
      if (k >= count) break;
#pragma unroll
      for (const X& x : packs[k].element) visit(x);
    }
  }
};

// The elements of a line that one thread reads: every team-th pack of its piece.
struct Elements {
  const Arguments& args;
  i64 base, first, end;
  int step;

  __device__ __forceinline__ Batch load(i64 position, int count) const {
    const i64 stride = PACK > 1 ? 1 : args.reduced.axis[0].stride[0];
    Batch batch;
    batch.count = count;
#pragma unroll
    for (int k = 0; k < LOADS; k++) {
      if (k >= count) break;
      batch.at[k] = ONE_AXIS ? base + position * stride + k * (step * stride)
                             : base + args.reduced.locate(position + k * step).w[0];
      batch.packs[k] = *reinterpret_cast<const Pack<X, PACK>*>(args.x + batch.at[k]);
    }
    return batch;
  }

  // Full batches get a copy of `visit` with no checks of the count.
  template <class Visit>
  __device__ __forceinline__ void for_each_batch(Visit visit) const {
    i64 position = first;
#pragma unroll 1
    for (; position + (LOADS - 1) * step < end; position += LOADS * step) {  // hot
      visit(load(position, LOADS));
    }
    if (position < end) visit(load(position, (unsigned(end - position) - 1) / step + 1));
  }

  // For rare cases, in little code.
  template <class Visit>
  __device__ __forceinline__ void for_each_pack(Visit visit) const {
#pragma unroll 2
    for (i64 position = first; position < end; position += step) visit(load(position, 1));
  }
};

template <class Share>
__device__ __forceinline__ void spread(const Batch& batch, Out* out, Share share) {
#pragma unroll
  for (int k = 0; k < LOADS; k++) {
    if (k >= batch.count) break;
    Pack<Out, PACK> pack;
#pragma unroll
    for (int e = 0; e < PACK; e++) pack.element[e] = share(batch.packs[k].element[e]);
    *reinterpret_cast<Pack<Out, PACK>*>(out + batch.at[k]) = pack;
  }
}

__device__ __forceinline__ void reduce(const Arguments& args) {
  const i64 block = args.turn * args.blocks_at_once + blockIdx.x;
  if (block >= args.blocks) return;
  const Worker me(args.partition, PACK > 1 ? 0 : int(args.partition.log_width), block);
  const i64 line = (me.group << me.log_width) + me.neighbour, slot = me.piece * args.lines + line;
  // A thread past the last line reads nothing, but still takes part in shuffles and barriers.
  const bool idle = line >= args.lines, leads = !me.member && !idle;
  const int stages = int(args.stages), pieces = idle ? 0 : int(args.partition.pieces);
  const auto at = args.kept.locate(line);
  const Elements elements = {
      args, at.w[0], me.begin + me.member * PACK, idle ? 0 : me.end, me.team * PACK};

  __shared__ Working peaks[THREADS];
  __shared__ Total totals[THREADS];
  Working own_peak = lowest();
  Total total = {};
  if (stages & FIRST_PASS) {
    elements.for_each_batch([&](const Batch& batch) {
      const Working earlier = own_peak;
      batch.for_each([&](X x) { own_peak = raise_peak(own_peak, x); });
      total = rescale(total, earlier, own_peak);
      batch.for_each([&](X x) { total = add_scaled(total, x, own_peak); });
    });
  } else if (HAS_PEAK) {
    for (int piece = me.member; piece < pieces; piece += me.team) {
      own_peak = higher(own_peak, Working(args.peaks[piece * args.lines + line]));
    }
  }
  const Working peak =
      HAS_PEAK ? merge_team(me, own_peak, peaks, [](auto a, auto b) { return higher(a, b); })
               : own_peak;

  const bool scaled = is_scalable(peak), redone = stages & SECOND_PASS && !scaled;
  if (redone) {
    total = {};
    elements.for_each_pack([&](const Batch& batch) {  // rare
      batch.for_each([&](X x) { total = add(total, x, peak); });
    });
  } else if (stages & FIRST_PASS) {
    total = rescale(total, own_peak, peak);
  } else if (stages == RESULTS) {
    for (int piece = me.member; piece < pieces; piece += me.team) {
      const i64 other = piece * args.lines + line;
      const Total part = args.totals[other];
      total = merge(total, scaled ? rescale(part, Working(args.peaks[other]), peak) : part);
    }
  }
  total = merge_team(me, total, totals, [](Total a, Total b) { return merge(a, b); });

  if (!(stages & RESULTS)) {
    if (leads && stages == FIRST_PASS) args.peaks[slot] = peak;
    if (leads && (stages == FIRST_PASS || redone)) args.totals[slot] = total;
    return;
  }
#if SPREADS
  if (idle) return;
  const auto factors = weigh(peak, total, args.out_grad[line]);  // x is contiguous
  if (scaled) {
    elements.for_each_batch([&](const Batch& batch) {
      spread(batch, args.out, [&](X x) { return share_scaled(x, peak, factors); });
    });
  } else {  // rare
    elements.for_each_pack([&](const Batch& batch) {
      spread(batch, args.out, [&](X x) { return share(x, peak, factors); });
    });
  }
#else
  if (leads) args.out[at.w[1]] = finish(peak, total);
#endif
}

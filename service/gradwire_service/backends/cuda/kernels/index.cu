// take, add_at and max_at. `table` is (outer, size, inner), and `taken` is (outer, indices, inner).
// A thread has one element of `taken`. Those of `table` travel as their bits.

// Whether any index is outside the axis, and the magnitudes of the lowest and highest that are.
struct BadIndices {
  u64 any, below, above;
};

struct Arguments {
  Element* table;
  Taken* taken;
  const Index* indices;
  BadIndices* bad;
  i64* low;  // for each element of `table`
  int* exponents;
  i64 table_elements, taken_elements, size, bits;
  Divisor count, inner;
  i64 stage;
};

__device__ __forceinline__ i64 thread_number() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

// Where this thread's element falls in `table`, or -1.
__device__ __forceinline__ i64 locate(const Arguments& args) {
  const i64 element = thread_number();
  if (element >= args.taken_elements) return -1;
  const i64 row = args.inner.quotient(element), outer = args.count.quotient(row);
  const Index index = args.indices[row - outer * args.count.value];
  const bool negative = i64(index) < 0 && Index(-1) < Index(1);
  const u64 magnitude = negative ? -u64(index) : u64(index);
  if (magnitude - negative >= u64(args.size)) {
    args.bad->any = 1;
    atomicMax(negative ? &args.bad->below : &args.bad->above, magnitude);
    return -1;
  }
  const i64 position = negative ? args.size - i64(magnitude) : i64(magnitude);
  return (outer * args.size + position) * args.inner.value + (element - row * args.inner.value);
}

__device__ __forceinline__ void take(const Arguments& args) {
  if (const i64 at = locate(args); at >= 0) args.taken[thread_number()] = args.table[at];
}

// add_at adds up terms in float64. Threads come in no fixed order, and a sum of floats depends
// on the order. So each sum is taken in fixed point, below its largest term's exponent, in two
// integers of `bits` bits a term. The high one lives in `table` until it is rounded. Infinities and
// NaN add alike in any order, as floats.

constexpr int NOT_FINITE = 0x7FF, BIAS = 1022;

__device__ __forceinline__ double* floats(Element* array) {
  return reinterpret_cast<double*>(array);
}

__device__ __forceinline__ int biased_exponent(double x) {
  return int(reinterpret<u64>(x) >> 52) & NOT_FINITE;
}

__device__ __forceinline__ void find_exponents(const Arguments& args) {
  if (const i64 at = locate(args); at >= 0) {
    atomicMax(args.exponents + at, biased_exponent(double(args.taken[thread_number()])));
  }
}

__device__ __forceinline__ void add_terms(const Arguments& args) {
  const i64 at = locate(args);
  if (at < 0) return;
  const double term = double(args.taken[thread_number()]);
  if (args.exponents[at] == NOT_FINITE) {
    if (biased_exponent(term) == NOT_FINITE) atomicAdd(floats(args.table) + at, term);
    return;
  }
  const double scaled = ldexp(term, int(args.bits) + BIAS - args.exponents[at]);
  const double high = rint(scaled), low = rint(ldexp(scaled - high, int(args.bits)));
  atomicAdd(reinterpret_cast<u64*>(args.table + at), u64(i64(high)));
  atomicAdd(reinterpret_cast<u64*>(args.low + at), u64(i64(low)));
}

// Here a thread has one element of `table`.
__device__ __forceinline__ void round_sums(const Arguments& args) {
  const i64 at = thread_number();
  if (at >= args.table_elements || args.exponents[at] == NOT_FINITE) return;
  const i64 high = args.table[at];
  const double rounded = double(high);
  const double rest = double(high - i64(rounded)) + ldexp(double(args.low[at]), -int(args.bits));
  floats(args.table)[at] = ldexp(rounded + rest, args.exponents[at] - BIAS - int(args.bits));
}

__device__ __forceinline__ void add_at(const Arguments& args) {
  args.stage == 0 ? find_exponents(args) : args.stage == 1 ? add_terms(args) : round_sums(args);
}

// max_at keeps the largest term in float64, as integer keys that have the floats' order. No float
// has the key 0, with which each starts, and NaN has the highest.

constexpr u64 SIGN = u64(1) << 63;

__device__ __forceinline__ void max_at(const Arguments& args) {
  u64* keys = reinterpret_cast<u64*>(args.low);
  if (args.stage == 0) {
    const i64 at = locate(args);
    if (at < 0) return;
    const double term = double(args.taken[thread_number()]);
    const u64 bits = reinterpret<u64>(term);
    atomicMax(keys + at, term != term ? ~u64(0) : bits & SIGN ? ~bits : bits | SIGN);
  } else if (const i64 at = thread_number(); at < args.table_elements && keys[at]) {
    args.table[at] = keys[at] & SIGN ? keys[at] ^ SIGN : ~keys[at];
  }
}

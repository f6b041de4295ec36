// add_at and max_at. `table` is (outer, size, inner), and `terms` is (outer, indices, inner).
// A thread has one of the terms.

struct Arguments {
  u64* table;  // the bits of its float64 elements
  const Term* terms;
  const Index* indices;
  i64 fault_record;
  i64* low;  // for each element of `table`
  int* exponents;
  i64 table_elements, term_count, size, bits;
  i64 check, wrap;  // the number of the indices' check, and what a negative one is moved up by
  Divisor count, inner;
  i64 stage;
};

__device__ __forceinline__ i64 thread_number() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

// Where this thread's element falls in `table`, or -1.
__device__ __forceinline__ i64 locate(const Arguments& args) {
  const i64 element = thread_number();
  if (element >= args.term_count) return -1;
  const i64 row = args.inner.quotient(element), outer = args.count.quotient(row);
  const Index index = args.indices[row - outer * args.count.value];
  const bool negative = i64(index) < 0 && Index(-1) < Index(1);
  const i64 position = negative ? i64(index) + args.wrap : i64(index);
  const bool outside = u64(position) >= u64(args.size);
  checked(position, outside, args.fault_record, args.check, i64(index));
  if (outside) return -1;
  return (outer * args.size + position) * args.inner.value + (element - row * args.inner.value);
}

// add_at adds up terms in float64. Threads come in no fixed order, and a sum of floats depends
// on the order. So each sum is taken in fixed point, below its largest term's exponent, in two
// integers of `bits` bits a term. The high one lives in `table` until it is rounded. Infinities and
// NaN add alike in any order, as floats.

constexpr int NOT_FINITE = 0x7FF, BIAS = 1022;

__device__ __forceinline__ double* floats(u64* array) {
  return reinterpret_cast<double*>(array);
}

__device__ __forceinline__ int biased_exponent(double x) {
  return int(reinterpret<u64>(x) >> 52) & NOT_FINITE;
}

__device__ __forceinline__ void find_exponents(const Arguments& args) {
  if (const i64 at = locate(args); at >= 0) {
    atomicMax(args.exponents + at, biased_exponent(double(args.terms[thread_number()])));
  }
}

__device__ __forceinline__ void add_terms(const Arguments& args) {
  const i64 at = locate(args);
  if (at < 0) return;
  const double term = double(args.terms[thread_number()]);
  if (args.exponents[at] == NOT_FINITE) {
    if (biased_exponent(term) == NOT_FINITE) atomicAdd(floats(args.table) + at, term);
    return;
  }
  const double scaled = ldexp(term, int(args.bits) + BIAS - args.exponents[at]);
  const double high = rint(scaled), low = rint(ldexp(scaled - high, int(args.bits)));
  atomicAdd(args.table + at, u64(i64(high)));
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
    const double term = double(args.terms[thread_number()]);
    const u64 bits = reinterpret<u64>(term);
    atomicMax(keys + at, term != term ? ~u64(0) : bits & SIGN ? ~bits : bits | SIGN);
  } else if (const i64 at = thread_number(); at < args.table_elements && keys[at]) {
    args.table[at] = keys[at] & SIGN ? keys[at] ^ SIGN : ~keys[at];
  }
}

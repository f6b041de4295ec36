// take and its gradient. `whole` is (outer, size, inner), and `part` is (outer, indices, inner).
// Elements travel as their bits, and a thread has one element of `part`.

// Whether any index is outside the axis, and the magnitudes of the lowest and highest that are.
struct Outside {
  u64 any, below, above;
};

struct IndexArguments {
  Element* whole;
  Element* part;
  const Index* indices;
  Outside* outside;  // only the first kernel can find any
  i64* low;  // for each element of `whole`
  int* exponents;
  i64 whole_elements, part_elements, size, bits;
  Divisor count, inner;
};

__device__ __forceinline__ i64 thread_number() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

// Where this thread's element falls in `whole`, or -1.
__device__ __forceinline__ i64 locate(const IndexArguments& args) {
  const i64 element = thread_number();
  if (element >= args.part_elements) return -1;
  const i64 row = args.inner.quotient(element), outer = args.count.quotient(row);
  const Index index = args.indices[row - outer * args.count.value];
  const bool negative = i64(index) < 0 && Index(-1) < Index(1);
  const u64 magnitude = negative ? -u64(index) : u64(index);
  if (magnitude - negative >= u64(args.size)) {
    args.outside->any = 1;
    atomicMax(negative ? &args.outside->below : &args.outside->above, magnitude);
    return -1;
  }
  const i64 position = negative ? args.size - i64(magnitude) : i64(magnitude);
  return (outer * args.size + position) * args.inner.value + (element - row * args.inner.value);
}

extern "C" __global__ void __launch_bounds__(THREADS)
take(const __grid_constant__ IndexArguments args) {
  if (const i64 at = locate(args); at >= 0) args.part[thread_number()] = args.whole[at];
}

// The gradient adds up float64 terms. Threads come in no fixed order, and a sum of floats depends
// on the order. So each sum is taken in fixed point, below its largest term's exponent, in two
// integers of `bits` bits a term. The high one lives in `whole` until it is rounded. Infinities and
// NaN add alike in any order, as floats.

constexpr int NOT_FINITE = 0x7FF, BIAS = 1022;

__device__ __forceinline__ double* floats(Element* array) {
  return reinterpret_cast<double*>(array);
}

__device__ __forceinline__ int biased_exponent(double x) {
  return int(reinterpret<u64>(x) >> 52) & NOT_FINITE;
}

extern "C" __global__ void __launch_bounds__(THREADS)
find_exponents(const __grid_constant__ IndexArguments args) {
  if (const i64 at = locate(args); at >= 0) {
    atomicMax(args.exponents + at, biased_exponent(floats(args.part)[thread_number()]));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
add_terms(const __grid_constant__ IndexArguments args) {
  const i64 at = locate(args);
  if (at < 0) return;
  const double term = floats(args.part)[thread_number()];
  if (args.exponents[at] == NOT_FINITE) {
    if (biased_exponent(term) == NOT_FINITE) atomicAdd(floats(args.whole) + at, term);
    return;
  }
  const double scaled = ldexp(term, int(args.bits) + BIAS - args.exponents[at]);
  const double high = rint(scaled), low = rint(ldexp(scaled - high, int(args.bits)));
  atomicAdd(reinterpret_cast<u64*>(args.whole + at), u64(i64(high)));
  atomicAdd(reinterpret_cast<u64*>(args.low + at), u64(i64(low)));
}

// Here a thread has one element of `whole`.
extern "C" __global__ void __launch_bounds__(THREADS)
round_sums(const __grid_constant__ IndexArguments args) {
  const i64 at = thread_number();
  if (at >= args.whole_elements || args.exponents[at] == NOT_FINITE) return;
  const i64 high = args.whole[at];
  const double rounded = double(high);
  const double rest = double(high - i64(rounded)) + ldexp(double(args.low[at]), -int(args.bits));
  floats(args.whole)[at] = ldexp(rounded + rest, args.exponents[at] - BIAS - int(args.bits));
}

// Enough of CUDA to compile a kernel for the host. It includes no header, since parsing one takes
// longer than compiling most kernels. Shared memory is static, so blocks run one after another.

// With AVX-512, g++ 12 spills to MMX registers and never frees them. They are the x87's too, so
// NumPy's next FFT or QR on that thread would give NaN.
#ifdef __MMX__
#pragma GCC target("no-mmx")
#endif

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __builtin_assume(condition)
#define __shared__ static

extern "C" {  // from fibers.cpp
extern struct {
  unsigned x;
} threadIdx, blockIdx;
void fiber_wait(int line);
unsigned fiber_shuffle(unsigned value, int lane, int line);
}

#define __syncthreads() fiber_wait(__LINE__)
#define __syncwarp() fiber_wait(-__LINE__)
#define __shfl_sync(mask, value, lane) fiber_shuffle(value, lane, __LINE__)
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (unsigned long long)(b) >> 64)
#define atomicAdd(address, value) (*(address) += (value))
#define atomicMax(address, value) (*(address) < (value) ? *(address) = (value) : 0)
#define atomicCAS(address, old, value) __sync_val_compare_and_swap(address, old, value)
#define memcpy __builtin_memcpy

#define OVERLOAD(name)                                                                         \
  static inline float name(float x, auto... rest) { return __builtin_##name##f(x, rest...); } \
  static inline double name(double x, auto... rest) { return __builtin_##name(x, rest...); }
OVERLOAD(copysign) OVERLOAD(fabs) OVERLOAD(fma) OVERLOAD(ldexp) OVERLOAD(rint) OVERLOAD(sqrt)

template <class Argument>
Argument argument_of(void (*)(Argument));

#define EXPORT(kernel)                                                     \
  typedef decltype(argument_of(kernel)) Argument;                          \
  extern "C" const long argument_bytes = sizeof(Argument);                 \
  extern "C" void call(const Argument* argument) { kernel(*argument); }

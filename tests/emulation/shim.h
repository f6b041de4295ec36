// Enough of CUDA to run gradwire's kernels on the host. Each thread of a block is a fiber. A lane
// runs until it next meets its warp, and a warp until its next barrier, before any other moves.
// Shared memory is static, so blocks run one after another.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>

using std::copysign, std::fabs, std::fma, std::ldexp, std::rint, std::sqrt;

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

static struct {
  unsigned x;
} threadIdx, blockIdx;

namespace shim {

constexpr int FIBERS = 256, LANES = 32;
static jmp_buf scheduler, fibers[FIBERS];
static char stacks[FIBERS][1 << 16];
// The line number of a barrier, minus that of a meeting of the warp, or 0 after the kernel.
static int waiting_at[FIBERS];
static unsigned offered[2][FIBERS], shuffles[FIBERS];
static void (*kernel)(const void*);
static const void* argument;

[[gnu::noinline]] static void pause(int line) {
  waiting_at[threadIdx.x] = line;
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

[[gnu::noinline]] static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

static void fiber() {
  for (;;) {
    pause(0);
    kernel(argument);
  }
}

[[gnu::noinline]] static void start(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
  makecontext(&context, fiber, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Shuffles use two rows in turn, since a lane may reach the next before the others leave this one.
[[gnu::noinline]] static unsigned shuffle(unsigned value, int lane, int line) {
  unsigned* row = offered[shuffles[threadIdx.x]++ % 2];
  row[threadIdx.x] = value;
  pause(-line);
  return row[threadIdx.x / LANES * LANES + (lane & (LANES - 1))];
}

static bool together(const int* lines, int count) {
  return std::count(lines, lines + count, lines[0]) == count;
}

static bool run_warp(int first, bool backward) {
  do {
    for (int k = 0; k < LANES; k++) resume(first + (backward ? LANES - 1 - k : k));
    if (!together(waiting_at + first, LANES)) return false;
  } while (waiting_at[first] < 0);
  return true;
}

// A missing barrier shows in only one order of the threads, so blocks alternate between the two.
// Gives 1 for an argument of the wrong size, and 2 if a block's threads part at a barrier.
template <class Argument>
static int launch(void (*function)(Argument), long blocks, const void* bytes, long size, int turn) {
  static void (*typed)(Argument);
  if (size != sizeof(Argument)) return 1;
  if (!kernel) {
    for (int thread = 0; thread < FIBERS; thread++) start(thread);
  }
  typed = function, argument = bytes;
  kernel = [](const void* given) { typed(*static_cast<const Argument*>(given)); };
  for (long block = 0; block < blocks; block++) {
    blockIdx.x = turn & 2 ? blocks - 1 - block : block;
    do {
      const bool backward = (block + turn) & 1;
      for (int k = 0; k < FIBERS; k += LANES) {
        if (!run_warp(backward ? FIBERS - LANES - k : k, backward)) return 2;
      }
      if (!together(waiting_at, FIBERS)) return 2;
    } while (waiting_at[0]);
  }
  return 0;
}

}  // namespace shim

#define __syncthreads() shim::pause(__LINE__)
#define __syncwarp() shim::pause(-__LINE__)
#define __shfl_sync(mask, value, lane) shim::shuffle(value, lane, __LINE__)
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (unsigned long long)(b) >> 64)
#define atomicAdd(address, value) (*(address) += (value))
#define atomicMax(address, value) (*(address) = std::max(*(address), value))

#define EXPORT(name)                                                                \
  extern "C" int launch_##name(long blocks, const void* bytes, long size, int turn) { \
    return shim::launch(name, blocks, bytes, size, turn);                           \
  }

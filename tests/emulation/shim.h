// Enough of CUDA to run gradwire's kernels on the host. Each thread of a block is a fiber that runs
// until its next barrier. Shared memory is static, so blocks run one after another.

#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstring>

using std::copysign, std::fabs, std::fma, std::rint, std::sqrt;

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

static struct {
  unsigned x;
} threadIdx, blockIdx;

namespace shim {

constexpr int FIBERS = 256;
static jmp_buf scheduler, fibers[FIBERS];
static char stacks[FIBERS][1 << 16];
static int waiting_at[FIBERS];  // a barrier's line number, or 0 once the kernel has returned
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
      for (int k = 0; k < FIBERS; k++) resume((block + turn) & 1 ? FIBERS - 1 - k : k);
      for (int line : waiting_at) {
        if (line != waiting_at[0]) return 2;
      }
    } while (waiting_at[0]);
  }
  return 0;
}

}  // namespace shim

#define __syncthreads() shim::pause(__LINE__)

#define EXPORT(name)                                                                \
  extern "C" int launch_##name(long blocks, const void* bytes, long size, int turn) { \
    return shim::launch(name, blocks, bytes, size, turn);                           \
  }

// Runs a kernel's blocks on the host, with a fiber for each thread. A lane runs until it next meets
// its warp, and a warp until its next barrier, before any other moves.

#include <setjmp.h>
#include <ucontext.h>

struct Index {
  unsigned x;
} threadIdx, blockIdx;

constexpr int FIBERS = 256, LANES = 32;
static jmp_buf scheduler, fibers[FIBERS];
static char stacks[FIBERS][1 << 16];
// The line number of a barrier, minus that of a meeting of the warp, or 0 after the kernel.
static int waiting_at[FIBERS];
static unsigned offered[2][FIBERS], shuffles[FIBERS];
static void (*kernel)(const void*);
static const void* argument;

extern "C" [[gnu::noinline]] void fiber_wait(int line) {
  waiting_at[threadIdx.x] = line;
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

[[gnu::noinline]] static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

static void fiber() {
  for (;;) {
    fiber_wait(0);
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
extern "C" unsigned fiber_shuffle(unsigned value, int lane, int line) {
  unsigned* row = offered[shuffles[threadIdx.x]++ % 2];
  row[threadIdx.x] = value;
  fiber_wait(-line);
  return row[threadIdx.x / LANES * LANES + (lane & (LANES - 1))];
}

static bool together(const int* lines, int count) {
  return !__builtin_memcmp(lines, lines + 1, (count - 1) * sizeof(int));
}

static bool run_warp(int first, bool backward) {
  do {
    for (int k = 0; k < LANES; k++) resume(first + (backward ? LANES - 1 - k : k));
    if (!together(waiting_at + first, LANES)) return false;
  } while (waiting_at[first] < 0);
  return true;
}

enum Order { ALTERNATING, FORWARD, BACKWARD };

// Gives false if a block's threads part at a barrier.
extern "C" bool launch(
    void (*call)(const void*), const void* bytes, long blocks, int turn, Order order) {
  static bool idle;  // a launch that fails leaves the fibers inside its kernel
  for (int thread = 0; !idle && thread < FIBERS; thread++) start(thread), shuffles[thread] = 0;
  kernel = call, argument = bytes, idle = false;
  for (long block = 0; block < blocks; block++) {
    blockIdx.x = turn & 2 ? blocks - 1 - block : block;
    do {
      const bool backward = order == ALTERNATING ? (block + turn) & 1 : order == BACKWARD;
      for (int k = 0; k < FIBERS; k += LANES) {
        if (!run_warp(backward ? FIBERS - LANES - k : k, backward)) return false;
      }
      if (!together(waiting_at, FIBERS)) return false;
    } while (waiting_at[0]);
  }
  return idle = true;
}

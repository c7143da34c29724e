// Runs a grid, one thread at a time. Each runs as far as it can before the next starts, and the
// order turns round with every block, so a missing barrier or a race between blocks gives a wrong
// result. A barrier or shuffle that only some threads reach, or a misaligned access, is a fault.
#include <ucontext.h>

struct Coordinates {
  unsigned x, y;
};
enum State { RUNNING, AT_SHUFFLE, AT_BARRIER, DONE };
enum Fault { NONE, DIVERGED, MISALIGNED };
constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 256 << 10;

extern "C" {
Coordinates threadIdx, blockIdx;
}

static struct Thread {
  void *resume[5];
  State state;
  bool exists;
  unsigned long long sent[2];
  int shuffles;
} threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static void *scheduler[5];
static void (*kernel)(const void *);
static const void *arguments;
static Fault fault;

[[gnu::noipa, noreturn]] static void jump(void **to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void wait(State state) {
  Thread &self = threads[threadIdx.x];
  self.state = state;
  if (!__builtin_setjmp(self.resume)) jump(scheduler);
}

static void live() {
  for (;; wait(DONE)) kernel(arguments);
}

[[gnu::noipa]] static void resume(unsigned number) {
  threadIdx.x = number;
  if (__builtin_setjmp(scheduler)) return;
  if (threads[number].exists) jump(threads[number].resume);
  threads[number].exists = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[number], 0, STACK_BYTES};
  makecontext(&context, live, 0);
  setcontext(&context);
}

// What all of these threads wait at.
static State common_state(int first, int count) {
  for (int number = first; number < first + count; ++number)
    if (threads[number].state != threads[first].state) fault = DIVERGED;
  return fault ? DONE : threads[first].state;
}

static void run_block(int size, bool backwards) {
  for (int number = 0; number < size; ++number) threads[number].shuffles = 0;
  do {
    for (int turn = 0; turn < size; turn += WARP) {
      const int first = backwards ? size - WARP - turn : turn;
      do
        for (int lane = 0; lane < WARP; ++lane)
          resume(first + (backwards ? WARP - 1 - lane : lane));
      while (common_state(first, WARP) == AT_SHUFFLE);
    }
  } while (common_state(0, size) == AT_BARRIER);
}

extern "C" void __syncthreads() { wait(AT_BARRIER); }

extern "C" unsigned long long exchange(unsigned long long bits, int distance) {
  const int side = threads[threadIdx.x].shuffles++ & 1;
  threads[threadIdx.x].sent[side] = bits;
  if (distance >= WARP) fault = DIVERGED;
  wait(AT_SHUFFLE);
  return threads[threadIdx.x ^ distance].sent[side];
}

// g++ calls this under -fsanitize=alignment.
extern "C" void __ubsan_handle_type_mismatch_v1(void *, void *) { fault = MISALIGNED; }

extern "C" Fault run_grid(void (*function)(const void *), const void *given, unsigned columns,
                          unsigned rows, int size, bool cooperates) {
  static bool backwards;
  const bool blocks_backwards = !backwards;
  kernel = function, arguments = given, fault = NONE;
  for (unsigned turn = 0; turn < columns * rows && !fault; ++turn) {
    const unsigned block = blocks_backwards ? columns * rows - 1 - turn : turn;
    blockIdx = {block % columns, block / columns};
    backwards = !backwards;
    if (cooperates)
      run_block(size, backwards);
    else
      for (int number = 0; number < size; ++number) {
        threadIdx.x = backwards ? size - 1 - number : number;
        kernel(arguments);
      }
  }
  if (fault)
    for (Thread &thread : threads) thread.exists = false;
  return fault;
}

#include "runner.h"

#include "pool.h"

typedef void (*stage_function)(char *const *buffers, const int64_t *sizes, int64_t begin,
                               int64_t end, int64_t starts_task);

struct job {
  const struct kernel *kernel;
  char *const *operands;
  char *scratch;
  int64_t *nanoseconds;
};

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void run_block(const struct job *job, char *scratch, int64_t task, int64_t begin,
                      int64_t end) {
  const struct stage *stage = (const struct stage *)(job->kernel + 1);
  for (int64_t left = job->kernel->stage_count; left > 0; left--) {
    const int64_t *sizes = (const int64_t *)(stage + 1);
    const struct address *address = (const struct address *)(sizes + stage->size_count);
    char *buffers[stage->buffer_count];
    for (int64_t i = 0; i < stage->buffer_count; i++, address++) {
      char *base = address->operand < 0 ? scratch : job->operands[address->operand];
      int64_t offset = address->offset + address->per_unit * begin + address->per_task * task;
      buffers[i] = (char *)((intptr_t)base + offset);
    }
    int64_t start = job->nanoseconds ? pool_clock() : 0;
    ((stage_function)stage->function)(buffers, sizes, begin * stage->scale, end * stage->scale,
                                      begin == task * job->kernel->task_units);
    if (job->nanoseconds)
      __atomic_fetch_add(&job->nanoseconds[stage->timer], pool_clock() - start, __ATOMIC_RELAXED);
    stage = (const struct stage *)address;
  }
}

static void run_task(const void *argument, int64_t task, int worker) {
  const struct job *job = argument;
  const struct kernel *kernel = job->kernel;
  char *scratch = job->scratch + worker * kernel->scratch_bytes;
  int64_t end = least((task + 1) * kernel->task_units, kernel->units);
  for (int64_t begin = task * kernel->task_units; begin < end; begin += kernel->block_units)
    run_block(job, scratch, task, begin, least(begin + kernel->block_units, end));
}

void run_segment(const int64_t *segment, char *const *operands, char *scratch, int threads,
                 struct outcome *outcome, int64_t *nanoseconds) {
  const int64_t *word = segment + 1;
  for (int64_t left = segment[0]; left > 0; left--) {
    const struct kernel *kernel = (const struct kernel *)word;
    word += kernel->words;
    if (kernel->check < 0) {
      struct job job = {kernel, operands, scratch, nanoseconds};
      int64_t tasks = (kernel->units + kernel->task_units - 1) / kernel->task_units;
      pool_run(run_task, &job, tasks, threads);
      continue;
    }
    const struct address *address = (const struct address *)(kernel + 1);
    outcome->fault = *(const int64_t *)(operands[address->operand] + address->offset);
    if (outcome->fault) {
      outcome->failed_check = kernel->check + 1;
      return;
    }
  }
  outcome->finished_segments++;
}

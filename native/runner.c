#include "runner.h"

struct job {
  struct run run;
  const struct kernel *kernel;
  int64_t turn;
};

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

struct place {
  const struct job *job;
  char *scratch;
  int64_t task, begin, period;
};

static uintptr_t resolve(const struct place *place, const struct address *address) {
  char *base = address->operand < 0 ? place->scratch : place->job->run.operands[address->operand];
  return (uintptr_t)base + address->offset + address->per_unit * place->begin +
         address->per_period * place->period + address->per_task * place->task +
         address->per_turn * place->job->turn;
}

static void run_block(const struct place *place, int64_t end) {
  const struct job *job = place->job;
  int64_t last_period = (end - 1) / job->kernel->period;
  const struct stage *stage = (const struct stage *)(job->kernel + 1);
  for (int64_t left = job->kernel->stage_count; left > 0; left--) {
    const int64_t *sizes = (const int64_t *)(stage + 1);
    const struct address *address = (const struct address *)(sizes + stage->size_count);
    char *buffers[stage->buffer_count];
    for (int64_t i = 0; i < stage->buffer_count; i++)
      buffers[i] = (char *)resolve(place, address++);

    const struct range *range = (const struct range *)address;
    struct hint hints[stage->range_count + 1];
    for (int64_t i = 0; i < stage->range_count; i++, range++) {
      uintptr_t first = resolve(place, &range->start);
      hints[i] = (struct hint){first, first + range->bytes, stage->range_stride};
    }
    hints[stage->range_count] = (struct hint){(uintptr_t)hints, UINTPTR_MAX, 0};

    int64_t start = job->run.nanoseconds ? pool_clock() : 0;
    job->run.functions[stage->function](
        buffers, sizes, place->begin * stage->scale + place->period * stage->skip,
        end * stage->scale + last_period * stage->skip + stage->halo,
        place->begin == place->task * job->kernel->task_units, hints);
    if (job->run.nanoseconds)
      __atomic_fetch_add(&job->run.nanoseconds[stage->timer], pool_clock() - start,
                         __ATOMIC_RELAXED);
    stage = (const struct stage *)range;
  }
}

static void run_task(const void *argument, int64_t task, int worker) {
  const struct job *job = argument;
  const struct kernel *kernel = job->kernel;
  struct place place = {job, job->run.scratch + worker * kernel->scratch_bytes, task,
                        task * kernel->task_units, 0};
  int64_t end = least(place.begin + kernel->task_units, kernel->units);
  for (; place.begin < end; place.begin += kernel->block_units) {
    place.period = place.begin / kernel->period;
    run_block(&place, least(place.begin + kernel->block_units, end));
  }
}

/* False if a check failed. */
static int run_kernels(const int64_t *segment, struct job job, struct outcome *outcome) {
  const int64_t *word = segment + 1;
  for (int64_t left = segment[0]; left > 0; left--) {
    const struct kernel *kernel = job.kernel = (const struct kernel *)word;
    word += kernel->words;
    if (kernel->kind == KERNEL) {
      int64_t tasks = (kernel->units + kernel->task_units - 1) / kernel->task_units;
      pool_run(job.run.pool, run_task, &job, tasks, job.run.threads);
    } else if (kernel->kind == LOOP) {
      for (struct job turn = job; turn.turn < kernel->units; turn.turn++)
        run_kernels((const int64_t *)(kernel + 1), turn, outcome);
    } else {
      const struct address *address = (const struct address *)(kernel + 1);
      outcome->fault = *(const int64_t *)(job.run.operands[address->operand] + address->offset);
      if (outcome->fault) {
        outcome->failed_check = kernel->kind + 1;
        return 0;
      }
    }
  }
  return 1;
}

void run_segment(const int64_t *segment, struct run run, struct outcome *outcome) {
  outcome->finished_segments += run_kernels(segment, (struct job){.run = run}, outcome);
}

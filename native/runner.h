/* Runs one native segment of a plan. It needs no Python.
 *
 * A segment is an array of 64-bit words, written by backends/cpu/segment.py: the number of kernels,
 * then each kernel's `struct kernel`, each followed by its stages. */
#ifndef SINGA_LIKE_RUNNER_H
#define SINGA_LIKE_RUNNER_H

#include <stdint.h>

#include "pool.h"

/* A loop is followed by a segment of kernels, which it runs `units` times. */
enum { KERNEL = -1, LOOP = -2 };

/* A kernel's work is `units` long. A thread takes a task of it at a time, and runs all the stages
 * on one block of that task before the next, so that they pass their data through its cache. */
struct kernel {
  int64_t words; /* Up to the next kernel. */
  int64_t kind;  /* KERNEL, LOOP, or the number of a check, whose fault's address follows. */
  int64_t units, task_units, block_units;
  int64_t period;        /* Units in one image, for stages that prepare sliding windows. */
  int64_t scratch_bytes; /* For each thread. */
  int64_t stage_count;
};

/* Followed by its run-time sizes, a `struct address` for each buffer, and its ranges. */
struct stage {
  int64_t function;          /* Its number among the run's. */
  int64_t scale, skip, halo; /* From the kernel's units to its own; see partition.py. */
  int64_t size_count, buffer_count, range_count;
  int64_t range_stride;
  int64_t timer;
};

/* operands[operand] + offset + per_unit * the block's first unit + per_period * that
 * unit's period + per_task * task + per_turn * the turn of the loop */
struct address {
  int64_t operand; /* Or -1, for the thread's scratch memory. */
  int64_t offset, per_unit, per_period, per_task, per_turn;
};

/* Memory that a stage prefetches while it computes. */
struct range {
  struct address start;
  int64_t bytes;
};

/* A range as the stage's code sees it. The last has no end and a stride of 0. */
struct hint {
  uintptr_t start, end, stride;
};

typedef void stage_function(char *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                            int64_t starts_task, const struct hint *hints);

/* All that has an address. A segment has none, and so is the same in any process. */
struct run {
  stage_function *const *functions;
  char *const *operands;
  char *scratch;
  struct pool *pool;
  int threads;
  int64_t *nanoseconds; /* Unless this is null, each stage adds its time to its timer here. */
};

struct outcome {
  int64_t finished_segments;
  int64_t failed_check; /* Counted from 1. */
  int64_t fault;
};

void run_segment(const int64_t *segment, struct run run, struct outcome *outcome);

#endif

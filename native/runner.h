/* Runs one native segment of a plan. It needs no Python.
 *
 * A segment is an array of 64-bit words, written by backends/cpu/segment.py: the number of kernels,
 * then each kernel's `struct kernel`, each followed by its stages. */
#ifndef SINGA_LIKE_RUNNER_H
#define SINGA_LIKE_RUNNER_H

#include <stdint.h>

/* A kernel's work is `units` long. A thread takes a task of it at a time, and runs all the stages
 * on one block of that task before the next, so that they pass their data through its cache. */
struct kernel {
  int64_t words; /* Up to the next kernel. */
  int64_t check; /* If not negative, this is no kernel: a `struct address` of a fault follows. */
  int64_t units, task_units, block_units;
  int64_t scratch_bytes; /* For each thread. */
  int64_t stage_count;
};

/* Followed by its run-time sizes, then a `struct address` for each buffer. */
struct stage {
  int64_t function;
  int64_t scale; /* Its own units in one of the kernel's. */
  int64_t size_count, buffer_count;
  int64_t timer;
};

/* operands[operand] + offset + per_unit * the block's first unit + per_task * task */
struct address {
  int64_t operand; /* Or -1, for the thread's scratch memory. */
  int64_t offset, per_unit, per_task;
};

struct outcome {
  int64_t finished_segments;
  int64_t failed_check; /* Counted from 1. */
  int64_t fault;
};

/* `nanoseconds` may be null; if not, each stage adds the time that it took to its timer there. */
void run_segment(const int64_t *segment, char *const *operands, char *scratch, int threads,
                 struct outcome *outcome, int64_t *nanoseconds);

#endif

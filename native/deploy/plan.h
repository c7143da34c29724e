/* What singa_like/deploy/sources.py writes for each model. */
#ifndef SINGA_LIKE_PLAN_H
#define SINGA_LIKE_PLAN_H

#include "../runner.h"
#include "model.h"

/* A bit that CPUID gives, and the bits of XCR0 by which the system enables its registers. */
struct feature {
  const char *name;
  unsigned leaf, word, bit, state;
};

/* The message of a failed check, on either side of the value at fault. */
struct check {
  const char *before, *after;
};

/* A run's operands are the arena, the inputs, the weights, and then the results. */
struct plan {
  const char *cpu;
  size_t feature_count, input_count, weight_count, result_count, output_count;
  const struct feature *features;
  const model_tensor *inputs, *outputs;
  const size_t *output_operands; /* Several outputs may lie in the same one. */
  const size_t *weight_offsets;
  uint64_t weight_bytes, checksum;
  size_t arena_bytes, scratch_bytes; /* The second is for each thread. */
  const int64_t *segment;
  stage_function *const *functions;
  const struct check *checks;
};

extern const struct plan plan;

#endif

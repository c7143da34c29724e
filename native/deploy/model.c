#include "model.h"

#include <fenv.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../pages.h"
#include "failure.h"
#include "plan.h"
#include "processor.h"
#include "weights.h"

struct model_handle {
  atomic_bool is_running;
  char *weights;
  struct block arena;
  struct run run;
  char *operands[];
};

size_t model_input_count(void) { return plan.input_count; }

size_t model_output_count(void) { return plan.output_count; }

const model_tensor *model_input(size_t number) {
  return number < plan.input_count ? &plan.inputs[number] : NULL;
}

const model_tensor *model_output(size_t number) {
  return number < plan.output_count ? &plan.outputs[number] : NULL;
}

static size_t first_result(void) { return 1 + plan.input_count + plan.weight_count; }

static bool set_up(model_handle *handle, const char *weights_path, int threads) {
  if (!handle) return fail("there is no memory for a handle");
  if (!weights_path) return fail("the path of the weights is null");
  if (threads < 0 || threads > POOL_MOST_THREADS)
    return fail("the number of threads must be from 0 to %d, not %d", POOL_MOST_THREADS, threads);
  if (!processor_suffices() || !(handle->weights = weights_acquire(weights_path))) return false;
  if (!threads) threads = processor_cores();
  if (threads > POOL_MOST_THREADS) threads = POOL_MOST_THREADS;

  size_t bytes = plan.arena_bytes + plan.scratch_bytes * threads;
  char *arena = (handle->arena = pages_map(bytes)).data;
  if (!arena) return fail("cannot allocate %zu bytes of working memory", bytes);
  handle->operands[0] = arena;
  for (size_t i = 0; i < plan.weight_count; i++)
    handle->operands[1 + plan.input_count + i] = handle->weights + plan.weight_offsets[i];
  handle->run = (struct run){plan.functions, handle->operands, arena + plan.arena_bytes,
                             pool_create(),  threads,          NULL};
  return handle->run.pool || fail("there is no memory for the threads");
}

model_handle *model_create(const char *weights_path, int threads) {
  size_t operands = first_result() + plan.result_count;
  model_handle *handle = calloc(1, sizeof *handle + operands * sizeof *handle->operands);
  if (set_up(handle, weights_path, threads)) return handle;
  model_destroy(handle);
  return NULL;
}

void model_destroy(model_handle *handle) {
  if (!handle) return;
  pool_destroy(handle->run.pool);
  pages_unmap(handle->arena);
  if (handle->weights) weights_release();
  free(handle);
}

static bool fits(const char *role, const model_tensor *tensor, const void *data, size_t bytes) {
  if (bytes != tensor->bytes)
    return fail("the %s '%s' has %zu bytes, not %zu", role, tensor->name, tensor->bytes, bytes);
  return data || !bytes || fail("the data of the %s '%s' is null", role, tensor->name);
}

static bool overlaps(model_destination output, const void *data, size_t bytes) {
  uintptr_t first = (uintptr_t)output.data, second = (uintptr_t)data;
  return bytes && output.bytes && first < second + bytes && second < first + output.bytes;
}

static bool are_usable(const model_source *inputs, const model_destination *outputs) {
  if (!outputs || (!inputs && plan.input_count))
    return fail("the array of %s is null", outputs ? "inputs" : "outputs");
  for (size_t i = 0; i < plan.input_count; i++)
    if (!fits("input", &plan.inputs[i], inputs[i].data, inputs[i].bytes)) return false;
  for (size_t i = 0; i < plan.output_count; i++) {
    const char *name = plan.outputs[i].name;
    if (!fits("output", &plan.outputs[i], outputs[i].data, outputs[i].bytes)) return false;
    for (size_t j = 0; j < plan.input_count; j++)
      if (overlaps(outputs[i], inputs[j].data, inputs[j].bytes))
        return fail("the output '%s' overlaps the input '%s'", name, plan.inputs[j].name);
    for (size_t j = 0; j < i; j++)
      if (overlaps(outputs[i], outputs[j].data, outputs[j].bytes))
        return fail("the output '%s' overlaps the output '%s'", name, plan.outputs[j].name);
  }
  return true;
}

/* Kernels assume no alignment, so they work in the caller's buffers. */
static bool compute(model_handle *handle, const model_source *inputs,
                    const model_destination *outputs) {
  for (size_t i = 0; i < plan.input_count; i++) handle->operands[1 + i] = (char *)inputs[i].data;
  for (size_t i = 0; i < plan.output_count; i++)
    if (plan.output_operands[i] >= first_result())
      handle->operands[plan.output_operands[i]] = outputs[i].data;

  /* The caller may trap, flush to zero or round otherwise. Workers inherit the default from here.
   */
  fenv_t callers;
  struct outcome outcome = {0, 0, 0};
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  run_segment(plan.segment, handle->run, &outcome);
  fesetenv(&callers);
  if (outcome.failed_check) {
    struct check check = plan.checks[outcome.failed_check - 1];
    return fail("%s%" PRId64 "%s", check.before, outcome.fault, check.after);
  }

  for (size_t i = 0; i < plan.output_count; i++) {
    const char *found = handle->operands[plan.output_operands[i]];
    if (found != outputs[i].data && outputs[i].bytes)
      memcpy(outputs[i].data, found, outputs[i].bytes);
  }
  return true;
}

static bool try_to_run(model_handle *handle, const model_source *inputs, size_t input_count,
                       const model_destination *outputs, size_t output_count) {
  if (!handle) return fail("the handle is null");
  if (input_count != plan.input_count || output_count != plan.output_count)
    return fail("the counts of inputs and outputs are %zu and %zu, not %zu and %zu",
                plan.input_count, plan.output_count, input_count, output_count);
  if (!are_usable(inputs, outputs)) return false;
  if (atomic_exchange(&handle->is_running, true))
    return fail("another thread is running this handle; give each its own");
  bool is_done = compute(handle, inputs, outputs);
  atomic_store(&handle->is_running, false);
  return is_done;
}

int model_run(model_handle *handle, const model_source *inputs, size_t input_count,
              const model_destination *outputs, size_t output_count) {
  return try_to_run(handle, inputs, input_count, outputs, output_count) ? 0 : -1;
}

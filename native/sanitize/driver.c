/* Makes, runs and destroys handles on several threads at once, for `make sanitize` to watch. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

enum { CALLERS = 4, HANDLES = 6, RUNS = 10, OUTPUTS = 3, WORDS = 50, PAST_SPINNING = 3000 };

struct call {
  model_source input;
  model_destination outputs[OUTPUTS];
};

static const char *weights;
static struct call expected;
static model_handle *contested;

/* Unaligned, and with nothing to spare at its end. */
static char *allocate(size_t bytes) { return (char *)malloc(bytes + 1) + 1; }

static struct call new_call(int32_t first_token) {
  size_t bytes = model_input(0)->bytes;
  char *tokens = allocate(bytes);
  for (size_t i = 0; i < bytes / sizeof(int32_t); i++)
    memcpy(tokens + i * sizeof(int32_t), &(int32_t){i ? (int32_t)i % WORDS : first_token},
           sizeof(int32_t));
  struct call call = {.input = {tokens, bytes}};
  for (size_t i = 0; i < OUTPUTS; i++)
    call.outputs[i] = (model_destination){allocate(model_output(i)->bytes), model_output(i)->bytes};
  return call;
}

static void free_call(struct call call) {
  free((char *)call.input.data - 1);
  for (size_t i = 0; i < OUTPUTS; i++) free((char *)call.outputs[i].data - 1);
}

/* With no `error`, it must succeed. */
static void run(model_handle *handle, struct call call, const char *error) {
  if (model_run(handle, &call.input, 1, call.outputs, OUTPUTS)) {
    assert(error && strstr(model_last_error(), error));
    return;
  }
  for (size_t i = 0; i < OUTPUTS; i++)
    assert(!memcmp(call.outputs[i].data, expected.outputs[i].data, call.outputs[i].bytes));
}

static void *use_handles(void *unused) {
  struct call good = new_call(0), bad = new_call(WORDS);
  for (int threads = 0; threads < HANDLES; threads++) {
    assert(!model_create("", threads) && !model_create("/dev/zero", threads));
    model_handle *handle = model_create(weights, threads);
    for (int turn = 0; turn < RUNS; turn++) {
      run(handle, good, NULL);
      run(handle, bad, "outside");
      if (contested) run(contested, good, "another thread");
      if (turn % 2 == threads % 2) usleep(PAST_SPINNING);
    }
    model_destroy(handle);
  }
  free_call(good);
  free_call(bad);
  return NULL;
}

static void run_callers(void) {
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) assert(!pthread_create(&callers[i], NULL, use_handles, NULL));
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
}

int main(int count, char **arguments) {
  weights = arguments[1];
  expected = new_call(0);
  contested = model_create(weights, 3);
  run(contested, expected, NULL);
  run_callers();
  model_destroy(contested);
  contested = NULL; /* Now the weights, too, come and go with the callers' handles. */
  run_callers();
  free_call(expected);
  puts("ok");
}

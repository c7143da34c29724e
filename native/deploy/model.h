/* Runs a model that singa_like exported. Tensors are row-major, with no gaps and any alignment. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Has threads and working memory of its own, for one run at a time. */
typedef struct model_handle model_handle;

typedef struct {
  const char *name;
  const char *dtype; /* As NumPy spells it: "float32", "int64", "bool" and so on. */
  size_t rank;
  const int64_t *shape;
  size_t bytes;
} model_tensor;

typedef struct {
  const void *data;
  size_t bytes;
} model_source;

typedef struct {
  void *data;
  size_t bytes;
} model_destination;

/* These need no handle. A description is null if there is no such tensor. */
size_t model_input_count(void);
size_t model_output_count(void);
const model_tensor *model_input(size_t number);
const model_tensor *model_output(size_t number);

/* Null on failure. `threads` counts the caller's; 0 means one for each core that it may use. */
model_handle *model_create(const char *weights_path, int threads);

/* 0 on success. After a failure the outputs mean nothing, and the handle can be used again. */
int model_run(model_handle *handle, const model_source *inputs, size_t input_count,
              const model_destination *outputs, size_t output_count);

/* Why the calling thread's last failed call did so. Its next failure overwrites the text. */
const char *model_last_error(void);

/* Ends the handle's threads and frees its memory. Null is allowed. */
void model_destroy(model_handle *handle);

#ifdef __cplusplus
}
#endif

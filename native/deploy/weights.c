#include "weights.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "../pages.h"
#include "failure.h"
#include "plan.h"

struct header {
  char magic[8];
  uint64_t bytes, checksum, unused[5];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct block shared;
static size_t users;

static uint64_t checksum(const uint64_t *words, size_t count) {
  const uint64_t odd = 0x9e3779b97f4a7c15;
  uint64_t sum = 0;
  for (size_t i = 0; i < count; i++) {
    uint64_t mixed = words[i] + i * odd;
    mixed = (mixed ^ mixed >> 32) * odd;
    sum += mixed ^ mixed >> 32;
  }
  return sum;
}

static bool read_whole(FILE *file, const char *path, void *data, size_t bytes) {
  if (fread(data, 1, bytes, file) == bytes) return true;
  return ferror(file) ? fail("cannot read %s: %m", path) : fail("%s is truncated", path);
}

static bool read_weights(FILE *file, const char *path, struct block *block) {
  struct header header;
  if (!read_whole(file, path, &header, sizeof header)) return false;
  if (memcmp(header.magic, "SLWEIGHT", sizeof header.magic))
    return fail("%s is not a weights file", path);
  if (header.bytes != plan.weight_bytes || header.checksum != plan.checksum)
    return fail("%s was not exported with this library", path);
  *block = pages_map(header.bytes);
  if (!block->data) return fail("there is no memory for the weights in %s", path);
  if (!read_whole(file, path, block->data, header.bytes)) return false;
  if (getc(file) != EOF || checksum((uint64_t *)block->data, header.bytes / 8) != plan.checksum)
    return fail("%s is damaged", path);
  return true;
}

char *weights_acquire(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) {
    fail("cannot open %s: %m", path);
    return NULL;
  }
  struct block block = {NULL, 0};
  char *weights = NULL;
  if (read_weights(file, path, &block)) {
    pthread_mutex_lock(&mutex);
    if (!users++) shared = block;
    weights = shared.data;
    pthread_mutex_unlock(&mutex);
  }
  if (block.data != weights) pages_unmap(block);
  fclose(file);
  return weights;
}

void weights_release(void) {
  pthread_mutex_lock(&mutex);
  if (!--users) pages_unmap(shared);
  pthread_mutex_unlock(&mutex);
}

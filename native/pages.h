/* Memory straight from the system, in huge pages where it can be. Any thread may call these. */
#ifndef SINGA_LIKE_PAGES_H
#define SINGA_LIKE_PAGES_H

#include <stddef.h>

struct block {
  char *data; /* Null if there was no memory. */
  size_t capacity;
};

static inline size_t round_up(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

struct block pages_map(size_t bytes);
void pages_unmap(struct block block);

#endif

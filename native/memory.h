/* Aligned memory for tensors. Large blocks are kept for reuse, since fresh pages cost more to touch
 * than most kernels take. The caller serialises these calls. */
#ifndef SINGA_LIKE_MEMORY_H
#define SINGA_LIKE_MEMORY_H

#include "pages.h"

struct memory_use {
  size_t live, peak;
};

extern struct memory_use memory_use;

struct block memory_take(size_t bytes);
void memory_give_back(struct block block);
void memory_release_spares(void);

#endif

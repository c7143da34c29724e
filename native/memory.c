#include "memory.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, LARGE = 1 << 16, MOST_SPARES = 512 };

struct memory_use memory_use;
static struct block spares[MOST_SPARES]; /* Oldest first. */
static size_t spare_count, spare_bytes;

static struct block remove_spare(size_t position) {
  struct block block = spares[position];
  memmove(spares + position, spares + position + 1, (--spare_count - position) * sizeof block);
  spare_bytes -= block.capacity;
  return block;
}

static void release_oldest_spare(void) { pages_unmap(remove_spare(0)); }

void memory_release_spares(void) {
  while (spare_count) release_oldest_spare();
}

static struct block take_large(size_t bytes) {
  size_t best = spare_count;
  for (size_t i = 0; i < spare_count; i++) {
    size_t capacity = spares[i].capacity;
    if (capacity >= bytes && capacity <= bytes + bytes / 4 &&
        (best == spare_count || capacity <= spares[best].capacity))
      best = i;
  }
  if (best < spare_count) return remove_spare(best);
  /* Spares never take the process more than a quarter past the most that it has needed. */
  size_t needed = memory_use.live + bytes;
  size_t allowed = memory_use.peak + memory_use.peak / 4;
  while (spare_count && needed + spare_bytes > allowed) release_oldest_spare();
  return pages_map(bytes);
}

struct block memory_take(size_t bytes) {
  size_t small = round_up(bytes + !bytes, ALIGNMENT);
  struct block block = small < LARGE ? (struct block){aligned_alloc(ALIGNMENT, small), small}
                                     : take_large(round_up(bytes, LARGE / 4));
  if (block.data) memory_use.live += block.capacity;
  if (memory_use.live > memory_use.peak) memory_use.peak = memory_use.live;
  return block;
}

void memory_give_back(struct block block) {
  memory_use.live -= block.capacity;
  if (block.capacity < LARGE) {
    free(block.data);
    return;
  }
  if (spare_count == MOST_SPARES) release_oldest_spare();
  spares[spare_count++] = block;
  spare_bytes += block.capacity;
}

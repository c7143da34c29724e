#include "memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, LARGE = 1 << 16, HUGE_PAGE = 1 << 21, MOST_SPARES = 512 };

struct memory_use memory_use;
static struct block spares[MOST_SPARES]; /* Oldest first. */
static size_t spare_count, spare_bytes;

static size_t round_up(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

static struct block remove_spare(size_t position) {
  struct block block = spares[position];
  memmove(spares + position, spares + position + 1, (--spare_count - position) * sizeof block);
  spare_bytes -= block.capacity;
  return block;
}

static void release_oldest_spare(void) {
  struct block block = remove_spare(0);
  munmap(block.data, block.capacity);
}

void memory_release_spares(void) {
  while (spare_count) release_oldest_spare();
}

static char *map_pages(size_t bytes) {
  size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
  char *mapped = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) return NULL;
  if (!slack) return mapped;
  size_t head = round_up((uintptr_t)mapped, HUGE_PAGE) - (uintptr_t)mapped;
  if (head) munmap(mapped, head);
  munmap(mapped + head + bytes, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(mapped + head, bytes, MADV_HUGEPAGE);
#endif
  return mapped + head;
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
  return (struct block){map_pages(bytes), bytes};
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

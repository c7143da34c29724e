#include "pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 1 << 21 };

struct block pages_map(size_t bytes) {
  bytes = round_up(bytes + !bytes, sysconf(_SC_PAGESIZE));
  size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
  char *mapped = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) return (struct block){NULL, 0};
  if (!slack) return (struct block){mapped, bytes};
  size_t head = round_up((uintptr_t)mapped, HUGE_PAGE) - (uintptr_t)mapped;
  if (head) munmap(mapped, head);
  munmap(mapped + head + bytes, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(mapped + head, bytes, MADV_HUGEPAGE);
#endif
  return (struct block){mapped + head, bytes};
}

void pages_unmap(struct block block) {
  if (block.data) munmap(block.data, block.capacity);
}

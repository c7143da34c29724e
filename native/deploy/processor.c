#define _GNU_SOURCE
#include "processor.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "failure.h"
#include "plan.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_bit(unsigned leaf, unsigned word, unsigned bit) {
  unsigned words[4];
  return __get_cpuid_count(leaf, 0, words, words + 1, words + 2, words + 3) &&
         words[word] >> bit & 1;
}

static bool has(const struct feature *feature) {
  unsigned enabled = 0;
  bool has_xgetbv = has_bit(1, 2, 27);
  if (has_xgetbv) __asm__ volatile("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  return has_bit(feature->leaf, feature->word, feature->bit) && !(feature->state & ~enabled);
}
#else
/* Other architectures get code for their baseline, and so a plan with no features. */
static bool has(const struct feature *feature) { return false; }
#endif

bool processor_suffices(void) {
  char missing[512];
  size_t length = 0;
  for (size_t i = 0; i < plan.feature_count && length < sizeof missing; i++)
    if (!has(&plan.features[i]))
      length += snprintf(missing + length, sizeof missing - length, " %s", plan.features[i].name);
  return !length || fail("the library is for %s, and this processor lacks:%s", plan.cpu, missing);
}

int processor_cores(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return sysconf(_SC_NPROCESSORS_ONLN);
  return CPU_COUNT(&allowed);
}

/* What the machine that loaded the library offers. */
#ifndef SINGA_LIKE_PROCESSOR_H
#define SINGA_LIKE_PROCESSOR_H

#include <stdbool.h>

/* Fails with the names of the plan's features that are missing. */
bool processor_suffices(void);

/* How many the calling thread may run on. */
int processor_cores(void);

#endif

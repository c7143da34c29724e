#ifndef SINGA_LIKE_FAILURE_H
#define SINGA_LIKE_FAILURE_H

#include <stdbool.h>

/* Sets the calling thread's last error, and gives false. */
__attribute__((format(printf, 1, 2))) bool fail(const char *format, ...);

#endif

/* A persistent pool of threads that share out the tasks of one job at a time. */
#ifndef SINGA_LIKE_POOL_H
#define SINGA_LIKE_POOL_H

#include <stdint.h>

enum { POOL_MOST_THREADS = 512 };

/* `worker` is below the job's thread count, and no two running tasks have the same one. */
typedef void (*pool_task)(const void *job, int64_t task, int worker);

/* Runs tasks [0, count) on up to `threads` threads, the caller's among them, and returns when all
 * are done. If the pool is busy with another caller's job, the caller runs its tasks alone. */
void pool_run(pool_task run, const void *job, int64_t count, int threads);

/* Monotonic nanoseconds. */
int64_t pool_clock(void);

#endif

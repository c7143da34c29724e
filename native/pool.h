/* A persistent pool of threads that share out the tasks of one job at a time. */
#ifndef SINGA_LIKE_POOL_H
#define SINGA_LIKE_POOL_H

#include <stdint.h>

enum { POOL_MOST_THREADS = 512 };

struct pool;

/* Null if there is no memory. Threads start when a job first needs them, also after a fork. */
struct pool *pool_create(void);

/* Waits for the threads to end. No job may be running. */
void pool_destroy(struct pool *pool);

/* `worker` is below the job's thread count, and no two running tasks have the same one. */
typedef void (*pool_task)(const void *job, int64_t task, int worker);

/* Runs tasks [0, count) on up to `threads` threads, the caller's among them, and returns when all
 * are done. If the pool is busy with another caller's job, the caller runs its tasks alone. */
void pool_run(struct pool *pool, pool_task run, const void *job, int64_t count, int threads);

/* Monotonic nanoseconds. */
int64_t pool_clock(void);

#endif

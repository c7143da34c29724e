#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* Long enough to bridge the Python between two steps of a small model. */
static const int64_t SPIN_NANOSECONDS = 1000000;

/* The gate holds the job's number, its thread count, whether workers may still join, and how many
 * are inside. The caller waits only for those inside, never for one that has no core to run on. */
static const uint64_t INSIDE = 0xffff, OPEN = 1u << 16;
enum { WIDTH_SHIFT = 17, WIDTH_MASK = 0x7fff, NUMBER_SHIFT = 32 };

/* Each thread starts on its own run of tasks, so that consecutive jobs find their data in the same
 * core's cache, and then helps with the others. */
struct share {
  _Alignas(64) atomic_int_fast64_t next;
  int64_t end;
};

struct pool {
  _Alignas(64) _Atomic uint64_t gate;
  _Alignas(64) atomic_int sleepers;
  atomic_uint busy_in; /* The generation whose job is running, or 0. */
  unsigned started_in; /* The generation that the workers belong to. */
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  int started;
  atomic_int last_worker;
  pool_task run;
  const void *job;
  struct share shares[POOL_MOST_THREADS];
  pthread_t threads[POOL_MOST_THREADS];
};

/* Only the forking thread lives on in a child, so an earlier generation's workers are gone. */
static unsigned generation = 1;

static void begin_generation(void) { generation++; }

__attribute__((constructor)) static void prepare_for_fork(void) {
  pthread_atfork(NULL, NULL, begin_generation);
}

static void relax(unsigned turn) {
  if (turn % 256 == 255) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

int64_t pool_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

static void work(struct pool *pool, int worker, int width) {
  for (int turn = 0; turn < width; turn++) {
    struct share *share = &pool->shares[(worker + turn) % width];
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      int64_t task = atomic_fetch_add(&share->next, 1);
      if (task < share->end) pool->run(pool->job, task, worker);
    }
  }
}

static uint64_t await_job(struct pool *pool, uint64_t last_number) {
  int64_t deadline = pool_clock() + SPIN_NANOSECONDS;
  uint64_t gate;
  for (unsigned turn = 1; turn % 256 || pool_clock() < deadline; turn++) {
    if ((gate = atomic_load(&pool->gate)) >> NUMBER_SHIFT != last_number) return gate;
    relax(turn);
  }
  pthread_mutex_lock(&pool->mutex);
  atomic_fetch_add(&pool->sleepers, 1);
  while ((gate = atomic_load(&pool->gate)) >> NUMBER_SHIFT == last_number)
    pthread_cond_wait(&pool->wake, &pool->mutex);
  atomic_fetch_sub(&pool->sleepers, 1);
  pthread_mutex_unlock(&pool->mutex);
  return gate;
}

static void *serve(void *argument) {
  struct pool *pool = argument;
  int worker = atomic_fetch_add(&pool->last_worker, 1) + 1;
  for (uint64_t number = 0;;) {
    uint64_t gate = await_job(pool, number);
    number = gate >> NUMBER_SHIFT;
    int width = (gate >> WIDTH_SHIFT) & WIDTH_MASK;
    if (!width) return NULL;
    while (worker < width && gate & OPEN && gate >> NUMBER_SHIFT == number) {
      if (atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1)) {
        work(pool, worker, width);
        atomic_fetch_sub(&pool->gate, 1);
        break;
      }
    }
  }
}

static void forget_workers(struct pool *pool) {
  pool->started = 0;
  pool->started_in = generation;
  atomic_store(&pool->gate, 0);
  atomic_store(&pool->sleepers, 0);
  atomic_store(&pool->last_worker, 0);
  pthread_mutex_init(&pool->mutex, NULL);
  pthread_cond_init(&pool->wake, NULL);
}

/* If a thread cannot start, the others take its share. Signals stay with the caller's threads. */
static void start_workers(struct pool *pool, int count) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  while (pool->started < count && !pthread_create(&pool->threads[pool->started], NULL, serve, pool))
    pool->started++;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* A width of 0 tells the workers to end. */
static void open_gate(struct pool *pool, int width) {
  uint64_t number = (atomic_load(&pool->gate) >> NUMBER_SHIFT) + 1;
  atomic_store(&pool->gate, number << NUMBER_SHIFT | (uint64_t)width << WIDTH_SHIFT | OPEN);
  if (atomic_load(&pool->sleepers)) {
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
  }
}

struct pool *pool_create(void) {
  struct pool *pool = aligned_alloc(_Alignof(struct pool), sizeof *pool);
  if (!pool) return NULL;
  atomic_init(&pool->busy_in, 0);
  forget_workers(pool);
  return pool;
}

void pool_destroy(struct pool *pool) {
  if (pool && pool->started_in == generation) {
    open_gate(pool, 0);
    while (pool->started) pthread_join(pool->threads[--pool->started], NULL);
    pthread_mutex_destroy(&pool->mutex);
    pthread_cond_destroy(&pool->wake);
  }
  free(pool);
}

void pool_run(struct pool *pool, pool_task run, const void *job, int64_t count, int threads) {
  int width = count < threads ? (int)count : threads;
  if (width <= 1 || atomic_exchange(&pool->busy_in, generation) == generation) {
    for (int64_t task = 0; task < count; task++) run(job, task, 0);
    return;
  }
  if (pool->started_in != generation) forget_workers(pool);
  if (pool->started < width - 1) start_workers(pool, width - 1);
  pool->run = run;
  pool->job = job;
  for (int worker = 0; worker < width; worker++) {
    atomic_store_explicit(&pool->shares[worker].next, count * worker / width, memory_order_relaxed);
    pool->shares[worker].end = count * (worker + 1) / width;
  }
  open_gate(pool, width);
  work(pool, 0, width);
  atomic_fetch_and(&pool->gate, ~OPEN);
  for (unsigned turn = 0; atomic_load(&pool->gate) & INSIDE; turn++) relax(turn);
  atomic_store(&pool->busy_in, 0);
}

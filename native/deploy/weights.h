/* Loads the file that singa_like/deploy/weights.py writes. */
#ifndef SINGA_LIKE_WEIGHTS_H
#define SINGA_LIKE_WEIGHTS_H

/* Null on failure. Only one file's contents pass the checks, so all callers share one copy. */
char *weights_acquire(const char *path);
void weights_release(void);

#endif

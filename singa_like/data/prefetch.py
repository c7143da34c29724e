"""Works ahead of a consumer, on other threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Task], Result], tasks: Iterable[Task], depth: int, workers: int
) -> Generator[Result, None, None]:
    """`map(work, tasks)`, up to `depth` results ahead. An error is raised in its result's place."""
    if not depth:
        yield from map(work, tasks)
        return
    from concurrent.futures import Future, ThreadPoolExecutor  # noqa: PLC0415

    # At exit, Python lets a pool finish its few tasks. A daemon thread could be stopped with a
    # reader's lock held, and so hang whatever closes the file.
    pool, consumer = ThreadPoolExecutor(workers, "singa_like.data"), threading.get_ident()
    waiting: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            waiting.append(pool.submit(work, task))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        # The garbage collector may close this on a worker, which cannot wait for itself.
        pool.shutdown(wait=threading.get_ident() == consumer, cancel_futures=True)

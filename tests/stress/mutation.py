"""Damages bytes, and tries damaged files where a crash or a hang can be reported."""

import json
import mmap
import multiprocessing
import os
import random
import resource
import signal
import traceback
from pathlib import Path

import pytest

EFFORT = int(os.environ.get("SINGA_LIKE_TEST_EFFORT", "1"))
EXTREMES = [
    0,
    1,
    -1,
    2,
    3,
    -2,
    7,
    255,
    2**15,
    2**31 - 1,
    2**31,
    -(2**31),
    2**40,
    2**63 - 1,
    -(2**63),
]
MARKS = [pytest.mark.one_device, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]
_MOST_SECONDS, _MOST_BYTES = 5, 1 << 30


def damaged(data, choose):
    data, at = bytearray(data), choose.randrange(len(data))
    match choose.randrange(5):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + choose.randint(1, 8)]
        case 2:
            data[at : at + 4] = choose.choice([b"\xff\xff\xff\x7f", bytes(4), choose.randbytes(4)])
        case _:
            for _ in range(choose.randint(1, 3)):
                data[choose.randrange(len(data))] ^= 1 << choose.randrange(8)
    return bytes(data)


def changed(tree, choose, odd_values):
    """A copy of a JSON value, in which one part is replaced, dropped or repeated."""

    def places(parent):
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    root = json.loads(json.dumps([tree]))
    (parent, key), (other, its_key) = choose.choices([*places(root)], k=2)
    if (chance := choose.random()) < 0.15 and parent is not root:
        del parent[key]
    else:
        value = other[its_key] if chance < 0.35 else choose.choice(odd_values)
        parent[key] = json.loads(json.dumps(value))
    return root[0]


def assert_all_pass(attempt, count):
    """Calls `attempt` with each of `count` seeded generators, in a child process."""
    context, faults, seed, count = multiprocessing.get_context("fork"), {}, 0, count * EFFORT
    while seed < count:
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=_attempt_each, args=(attempt, range(seed, count), sender))
        child.start()
        with results:
            sender.close()
            try:
                while seed < count:
                    faults.setdefault(results.recv(), []).append(seed)
                    seed += 1
            except EOFError:
                child.join()
                faults.setdefault(f"the exit code {child.exitcode}", []).append(seed)
                seed += 1
        child.join()
    report = [f"{fault}: seeds {seeds[:8]}" for fault, seeds in faults.items() if fault]
    assert not report, "\n".join(report)


def _attempt_each(attempt, seeds, sender):
    # So a huge allocation is a MemoryError, even if its pages would never be touched.
    most = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + _MOST_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    for seed in seeds:
        # Neither signal has a handler, so they end native code too.
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        signal.alarm(10 * _MOST_SECONDS)
        try:
            attempt(random.Random(seed))
            fault = None
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {error!r:.300}", flush=True)
            fault = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        sender.send(fault)

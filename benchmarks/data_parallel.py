"""Times DistOpt under mpirun, with one thread for each rank."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

WORKLOAD, STEPS = "resnet18", 8
METHODS = ["plain", "half", "partialUpdate", "sparseTopK", "sparseThreshold", "sharded"]
DDP = ["ddp", "ddp-nhwc"]
RATES = ["10gbit", "1gbit", "100mbit"]
_OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "wire",
}


class Timing(NamedTuple):
    seconds: float
    sent: float


def run(framework, variants, prefixes: Sequence[Sequence[str]], steps=STEPS, **variables):
    """There is a rank for each of `prefixes`, which go before its command."""
    job = [sys.executable, "-m", "benchmarks.ranks", framework, WORKLOAD, str(steps), *variants]
    ranks = [word for prefix in prefixes for word in (":", "-n", "1", *prefix, *job)][1:]
    with tempfile.TemporaryDirectory() as folder:
        threads = {"SINGA_LIKE_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        output = subprocess.check_output(
            [Path(sys.executable).with_name("mpirun"), *ranks],
            env=os.environ | threads | variables | {"RENDEZVOUS": f"file://{folder}/ranks"},
            stdin=subprocess.DEVNULL,
        )
    return json.loads(output.splitlines()[-1])


def timings(results: Sequence[dict]) -> dict[str, Timing]:
    return {
        variant: Timing(
            median(t for each in results for t in each[variant]["times"]),
            sum(results[0][variant]["bytes"]) / len(results[0][variant]["bytes"]),
        )
        for variant in results[0]
    }


def on_one_host(rounds: int) -> dict[int, dict[str, Timing]]:
    """By the number of ranks. On one, the methods pack and select but have nothing to send."""
    found = {(count, who): [] for count in (1, 2) for who in ("singa_like", "torch")}
    for _ in range(rounds):
        for (count, who), results in found.items():
            results.append(run(who, METHODS if who == "singa_like" else DDP, [()] * count))
    return {n: timings(found[n, "singa_like"]) | timings(found[n, "torch"]) for n in (1, 2)}


def over_a_link() -> dict[str, dict[str, Timing]]:
    """By the link's rate. It needs root, to make network namespaces."""
    found = {}
    with _two_namespaces() as names:
        prefixes = [("ip", "netns", "exec", name) for name in names]
        for rate in RATES:
            for name in names:
                limit = f"tbf rate {rate} burst 1mb latency 100ms"
                _call(f"tc -n {name} qdisc replace dev wire root {limit}")
            steps = 3 if rate == RATES[-1] else STEPS
            found[rate] = timings([run("singa_like", METHODS, prefixes, steps, **_OVER_TCP)])
    return found


@contextlib.contextmanager
def _two_namespaces() -> Iterator[list[str]]:
    """Joined to each other by one link, and to nothing else."""
    names = [f"singa-like-{os.getpid()}-{side}" for side in "ab"]
    with contextlib.ExitStack() as stack:
        for name in names:
            _call(f"ip netns add {name}")
            stack.callback(_call, f"ip netns delete {name}")
        _call(f"ip link add name wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for host, name in enumerate(names, 1):
            _call(f"ip -n {name} address add 10.0.0.{host}/24 dev wire")
            _call(f"ip -n {name} link set wire up")
            _call(f"ip -n {name} link set lo up")
        time.sleep(2)  # MPI passes over an interface that is not yet running.
        yield names


def _call(command: str) -> None:
    subprocess.run(command.split(), check=True)

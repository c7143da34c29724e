from typing import Any

MOST_THREADS: int

def allocate(nbytes: int, /) -> Any:
    """Aligned, uninitialised memory, as an object with the buffer protocol."""

def memory() -> tuple[int, int]:
    """The bytes allocated now, and the most that have been at once."""

def release_spares() -> None:
    """Return freed blocks to the system, and start measuring the peak afresh."""

def is_exclusive(arrays: list[Any], position: int, others: int = 0, /) -> bool:
    """Whether only this list, and so many other references, reach `arrays[position]`'s memory."""

def run(
    segment: Any,
    functions: Any,
    operands: list[Any],
    scratch_offset: int,
    threads: int,
    outcome: Any,
    nanoseconds: Any,
    /,
) -> None:
    """`run_segment` of native/runner.h, without the GIL. Scratch memory lies in `operands[0]`."""

"""Run work on every core that this process may use, and keep its order."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_CGROUP_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The cores left to this process by its affinity and its container's CPU limit."""
    cores = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or the quota is "max"
        quota, period = _CGROUP_CPU_LIMIT.read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def ordered_map[Item, Output](
    work: Callable[[Item], Output], items: Iterable[Item], threads: int | None = None
) -> Iterator[Output]:
    """Like `map`, on threads. It reads only a few items ahead, so memory stays flat."""
    threads = threads or usable_cores()
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(work, items, buffersize=4 * threads)
    finally:
        pool.shutdown(cancel_futures=True)

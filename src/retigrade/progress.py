"""How long jobs tell whoever started them what is going on."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")

log = logging.getLogger("retigrade")
#: The command line turns this on; library calls only log.
show_bars = ContextVar("show_bars", default=False)

_SECONDS_BETWEEN_LINES = 30


def track(items: Iterable[Item], total: int, description: str, done: int = 0) -> Iterator[Item]:
    """Show a bar with the time left or, with no terminal to draw on, log it now and then."""
    if show_bars.get():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total, completed=done)
            for item in items:
                yield item
                bar.advance(task)
        return
    started = last_line = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last_line > _SECONDS_BETWEEN_LINES:
            last_line = now
            left = timedelta(seconds=round((now - started) / count * (total - done - count)))
            log.info("%s: %d of %d, %s left", description, done + count, total, left)


def counted(number: int, noun: str) -> str:
    """As in "1 photo" and "2,000 photos"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Iterable[object], most: int = 3) -> str:
    """As in "a, b, c and 7 more"."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")

"""How long jobs tell whoever started them what is going on."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from datetime import timedelta

log = logging.getLogger("retigrade")
#: The command line turns this on; library calls only log.
show_bars = ContextVar("show_bars", default=False)

_SECONDS_BETWEEN_LINES = 30


class NowAndThen:
    """Paces the lines that a long job logs. With `at_once`, the first need not wait."""

    def __init__(self, at_once: bool = False) -> None:
        self._last = -math.inf if at_once else time.monotonic()

    def is_due(self) -> bool:
        """Whether to log a line now. If so, the wait starts again."""
        if is_due := (now := time.monotonic()) - self._last > _SECONDS_BETWEEN_LINES:
            self._last = now
        return is_due


def track[Item](items: Iterable[Item], total: int, description: str, done: int = 0) -> Iterator[Item]:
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
    started, line = time.monotonic(), NowAndThen()
    for count, item in enumerate(items, 1):
        yield item
        if line.is_due():
            left = timedelta(seconds=round((time.monotonic() - started) / count * (total - done - count)))
            log.info("%s: %d of %d, %s left", description, done + count, total, left)


def counted(number: int, noun: str) -> str:
    """As in "1 photo" and "2,000 photos"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Iterable[object], most: int = 3) -> str:
    """As in "a, b, c and 7 more"."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")

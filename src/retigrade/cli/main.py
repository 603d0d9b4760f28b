"""The `retigrade` command."""

import io
import logging
import signal
import sys
import warnings
from contextlib import suppress
from typing import Annotated

import typer

from retigrade.cli import check, compare, data, federate, grade, learn, serve
from retigrade.cli.options import printable
from retigrade.cli.repeats import OnceEach
from retigrade.errors import RetigradeError
from retigrade.progress import log, show_bars

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(grade.demo, grade.grade, check.check, learn.train, data.evaluate),
    *(compare.compare, learn.ensemble, learn.calibrate, serve.serve),
):
    app.command(cls=OnceEach)(command)
app.add_typer(federate.app, name="federate")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"retigrade {version('retigrade')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Grade diabetic retinopathy (ICDR 0-4) from fundus photographs. For research; not a cleared medical device."""


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar replaces the stream while it is drawn.
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def main() -> None:
    """Run the command. An error that is meant for the user becomes one line, and exit status 2."""
    log.addHandler(_ToStandardError())
    log.setLevel(logging.INFO)
    log.propagate = False
    show_bars.set(sys.stderr.isatty())
    # What is wrong with a photo goes in its row; these would also print patients' details.
    warnings.filterwarnings("ignore", module="PIL|pydicom")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, removing partial files
    try:
        app(prog_name="retigrade")
    except (RetigradeError, OSError) as error:
        log.error("Error: %s", _explained(error))
        # Python's last flush of a closed or full standard output would complain again.
        with suppress(OSError):
            sys.stdout.close()
        sys.exit(2)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)

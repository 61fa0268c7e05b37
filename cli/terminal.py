"""These functions print the text, tables, JSON and progress bars of every command.

Text that comes from users is always printed as text, never as markup.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def replace_controls(text: str) -> str:
    """Replace control characters, so that text from files and jobs cannot send commands to the terminal."""
    return text.translate(_CONTROLS)


def print_line(text: str = "") -> None:
    """Print a line on standard output."""
    print(replace_controls(text))


def print_notice(label: str, text: str) -> None:
    """Print a labelled line, such as `warning: ...`, on standard error, unless its reader has gone."""
    with suppress(OSError):
        print(replace_controls(f"{label}: {text}"), file=sys.stderr)


def print_json(document: object) -> None:
    """Print the one JSON document that `--json` asks for."""
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table. Only a terminal gets wrapped rows, so that scripts can read them line by line."""
    width = None if sys.stdout.isatty() else 1000
    Console(width=width).print(build_table(headings, rows))


def build_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Build a table in the style that all commands share."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(replace_controls(cell)) for cell in row))
    return table


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a function that shows a phase's name and the fraction of the work that is done.

    A terminal gets a bar, and any other stream a line for each new phase. No thread redraws the bar: it
    changes only when the function is called.
    """
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    is_terminal = sys.stderr.isatty()
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True, disable=not is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def update(phase: str, fraction: float) -> None:
            if not is_terminal and phase != bar.tasks[0].description:
                print(replace_controls(phase), file=sys.stderr)
            bar.update(task, description=phase, completed=fraction, refresh=is_terminal)

        yield update


def explain_waits(causes: Iterable[str]) -> None:
    """Say in plain words what it means if any of these pods waits for rlsched's rules on speed."""
    if any("retention" in cause or "yield" in cause for cause in causes):
        print_line(
            "Retention and yield mean that the nodes are busy: one more job would be slow, or would slow the"
            " others. It starts when a job ends."
        )

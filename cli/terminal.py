"""What every command's output shares. Users' text is always printed as text, never as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def plain(text: str) -> str:
    """Text from files and jobs must not steer the terminal."""
    return text.translate(_CONTROLS)


def say(text: str = "") -> None:
    print(plain(text))


def complain(label: str, text: str) -> None:
    print(plain(f"{label}: {text}"), file=sys.stderr)


def steps_per_s(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    Console(width=None if sys.stdout.isatty() else 1000).print(table_of(headings, rows))


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    return table


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal, and elsewhere a line for each new phase. It draws only when it is told to."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    drawn = sys.stderr.isatty()
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True, disable=not drawn
    ) as bar:
        task = bar.add_task("", total=1)

        def update(phase: str, fraction: float) -> None:
            if not drawn and phase != bar.tasks[0].description:
                print(plain(phase), file=sys.stderr)
            bar.update(task, description=phase, completed=fraction, refresh=drawn)

        yield update

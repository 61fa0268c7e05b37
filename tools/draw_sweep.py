"""Run a real sweep in a terminal, and save one frame of its live table as the README's picture."""

import os
import pty
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).parents[1]
_COLUMNS = 100
_ERASE_LINE = "\x1b[2K"  # The live table erases its lines before each frame.
_FETCHED_FONT = re.compile(r"@font-face \{[^}]*\}")  # The picture must need no network.
_COMMAND = "rlsched run -f examples/sweep.txt"


def printed_in_a_terminal() -> str:
    """Run the sweep to its end, and return all that it wrote to its terminal."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"COLUMNS": str(_COLUMNS), "TERM": "xterm"}
    printed = b""
    with tempfile.TemporaryDirectory() as folder:
        command = [*_COMMAND.split(), "--folder", folder]
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=ROOT, env=environment) as process:
            os.close(theirs)
            with suppress(OSError):  # A terminal ends with an error, and not with an empty read.
                while chunk := os.read(ours, 2**16):
                    printed += chunk
    if process.returncode:
        sys.exit(printed.decode())
    return printed.decode().replace("\r", "")


def main() -> None:
    """Draw the frame that has the most figures."""
    pieces = (Text.from_ansi(piece) for piece in printed_in_a_terminal().split(_ERASE_LINE))
    frames = [piece for piece in pieces if piece.plain.startswith("job ") and "outcome" not in piece.plain]
    frame = max(frames, key=lambda each: sum(map(str.isdigit, each.plain)))
    console = Console(record=True, width=_COLUMNS)
    console.print(f"$ {_COMMAND}", highlight=False)
    console.print(frame)
    picture = console.export_svg(title="", unique_id="sweep")
    (ROOT / "docs" / "sweep.svg").write_text(_FETCHED_FONT.sub("", picture))


if __name__ == "__main__":
    main()

"""Build the reports' HTML and SVG. Text is escaped here, so that a user's text stays text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

GRID_COLOUR = "#dde1e5"
_TEXT_COLOUR = "#1c2127"
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body {font: 15px/1.5 sans-serif; color: #1c2127; background: white; max-width: 990px; margin: 2em auto;
  padding: 0 1em}
svg {max-width: 100%; height: auto; vertical-align: top; margin-bottom: 1em}
h2 {margin-top: 1.6em; border-bottom: 1px solid #dde1e5}
table {border-collapse: collapse; font-size: 13px; margin-bottom: 1em}
th, td {text-align: left; padding: 3px 18px 3px 0; border-bottom: 1px solid #dde1e5}
td:last-child {overflow-wrap: anywhere}
h3 {margin-bottom: .3em}
th {vertical-align: bottom}
td {vertical-align: top}
.legend span {display: inline-block; margin-right: 1.5em}
summary {cursor: pointer; font-weight: bold; margin: .5em 0}
</style>"""


def round_step(span: float, most_steps: int) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that cuts an axis into no more steps."""
    power = 10.0 ** math.floor(math.log10(span / most_steps))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if span / (factor * power) <= most_steps)


def page(title: str, opening: str, sections: Iterable[str]) -> bytes:
    """Return a page that has no script and loads nothing."""
    parts = [
        _HEAD,
        element("title", title),
        element("h1", title),
        element("p", opening),
        *sections,
        "</html>\n",
    ]
    return "\n".join(parts).encode(errors="replace")


def legend(meanings: Mapping[str, str]) -> str:
    """Return a line that says what each colour stands for."""
    keys = (
        f'<span><b style="color: {colour}">■</b> {escape(text)}</span>' for colour, text in meanings.items()
    )
    return f'<p class="legend">{" ".join(keys)}</p>'


def element(tag: str, text: str) -> str:
    """Return an HTML element that holds only text."""
    return f"<{tag}>{escape(text)}</{tag}>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of texts."""
    body = "".join(_table_row("td", row) for row in rows)
    return f"<table>{_table_row('th', headings)}{body}</table>"


def _table_row(cell_tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(element(cell_tag, cell) for cell in cells)}</tr>"


def collapsible(summary: str, html: str, *, is_open: bool) -> str:
    """Return HTML that the reader can fold away."""
    opening = "<details open>" if is_open else "<details>"
    return f"{opening}{element('summary', summary)}{html}</details>"


def svg_tag(name: str, text: str = "", tooltip: str = "", **attributes: str | float) -> str:
    """Return an SVG element. An underscore in an attribute's name becomes a hyphen."""
    opening = name
    for key, value in attributes.items():
        shown = f"{value:.1f}" if isinstance(value, float) else str(value)
        opening += f' {key.replace("_", "-")}="{escape(shown)}"'
    content = escape(text)
    if tooltip:
        content += f"<title>{escape(tooltip)}</title>"
    return f"<{opening}>{content}</{name}>"


def svg_text(text: str, x: float, y: float, anchor: str = "start", **attributes: str | float) -> str:
    """Return a label."""
    return svg_tag("text", text, "", x=x, y=y, text_anchor=anchor, **attributes)


def svg(label: str, width: float, height: float, parts: Iterable[str]) -> str:
    """Return a drawing on a white ground, which screen readers announce by its label."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{escape(label)}" width="{width:.0f}"'
        f' viewBox="0 0 {width:.0f} {height:.0f}" font-family="sans-serif" font-size="12"'
        f' fill="{_TEXT_COLOUR}"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    )

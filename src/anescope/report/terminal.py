"""Building blocks for terminal views. A view is a generator of these, with the answer first."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

View = Iterable[RenderableType]

# Escape sequences and direction overrides in a name could repaint or reorder the screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def text(content: object, style: str = "") -> Text:
    """Anything that came from a model or a user goes through here, and stays text."""
    return Text(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(content)), style)


def heading(title: str, aside: str = "") -> Text:
    """A section title after a blank line. The aside is the place for the figures' basis."""
    return Text.assemble("\n", text(title, "bold"), text(f"  {aside}" if aside else "", "dim"))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` marks a column of figures, which is aligned right."""
    columns = [
        Column(text(header[1:]), justify="right", no_wrap=True)
        if header.startswith(">")
        else Column(text(header), overflow="fold")
        for header in headers
    ]
    made = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    made.header_style = made.border_style = "dim"
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def fields(pairs: Iterable[tuple[str, object]], indent: int = 0) -> RenderableType:
    """Labels on the left, and values that wrap beside them."""
    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in pairs:
        grid.add_row(text(label), _cell(value))
    return Padding(grid, (0, 0, 0, indent), expand=False)


def _cell(value: object) -> Text:
    return value if isinstance(value, Text) else text("-" if value is None else value)


def size(nbytes: float | None) -> str:
    if nbytes is None:
        return "-"
    power = min(int(math.log10(max(nbytes, 1))) // 3, 3)
    return f"{nbytes / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB')[power]}"


def to_text(view: View, *, width: int = 80, colour: bool = False) -> str:
    """A view as a string, without the spaces that pad its lines."""
    console = Console(
        width=width, force_terminal=colour, color_system="standard" if colour else None
    )
    with console.capture() as capture:
        for part in view:
            console.print(part, markup=False, highlight=False, emoji=False)
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())

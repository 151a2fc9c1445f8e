"""Building blocks for terminal views. A view is a generator of these, with the answer first."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from anescope.report.layout import Fields, Paragraph, Table

View = Iterable[RenderableType]

# Escape sequences and direction overrides in a name could repaint or reorder the screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def text(content: object, style: str = "") -> Text:
    """Anything that came from a model or a user goes through here, and stays text."""
    return Text(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(content)), style)


def heading(title: str, aside: str = "") -> Text:
    """A section title after a blank line. The aside is the place for the figures' basis."""
    return Text.assemble("\n", text(title, "bold"), text(f"  {aside}" if aside else "", "dim"))


def verbatim(content: object, style: str = "") -> Text:
    """A command or a record, which stays on one line however long it is."""
    line = text(content, style)
    line.no_wrap = True
    return line


def indented(content: object, indent: int = 2) -> RenderableType:
    return Paragraph(_cell(content), indent)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` marks a column of figures, which is aligned right."""
    return Table(
        [text(header.removeprefix(">"), "dim") for header in headers],
        [header.startswith(">") for header in headers],
        [list(map(_cell, row)) for row in rows],
    )


def fields(pairs: Iterable[tuple[str, object]], indent: int = 0) -> RenderableType:
    """Labels on the left, and values that wrap beside them."""
    return Fields([(text(label, "dim"), _cell(value)) for label, value in pairs], indent)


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
            console.print(indented(part, 0) if isinstance(part, str | Text) else part, crop=False)
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())

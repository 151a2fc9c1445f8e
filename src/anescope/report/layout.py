"""Paragraphs and tables that never break a word, so that a tensor's name can always be copied.

rich folds or crops a word that is wider than its column, and converters write long names.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

_GAP = 2
_NARROWEST_PROSE = 20


def wrap(paragraph: Text, width: int) -> Iterator[Text]:
    """Its lines. A word wider than `width` gets one to itself; `no_wrap` text is left alone."""
    for line in paragraph.split(allow_blank=True) if "\n" in paragraph.plain else [paragraph]:
        plain, start = line.plain, 0
        if not paragraph.no_wrap and line.cell_len > width:
            for word in re.finditer(r"[^ ]+", plain):
                before = plain[start : word.start()].rstrip(" ")
                if before and cell_len(plain[start : word.end()]) > width:
                    yield line[start : start + len(before)]
                    start = word.start()
        yield line[start:] if start else line


class _Lines:
    def lines(self, width: int) -> Iterator[Text]:
        raise NotImplementedError

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self.lines(options.max_width):
            yield from line.render(console)
            yield from Text("\n").render(console)


@dataclass(frozen=True)
class Paragraph(_Lines):
    content: Text
    indent: int = 0

    def lines(self, width: int) -> Iterator[Text]:
        for line in wrap(self.content, width - self.indent):
            yield _indented(line, self.indent, width)


@dataclass(frozen=True)
class Fields(_Lines):
    """Labels on the left, and values that wrap beside them."""

    pairs: Sequence[tuple[Text, Text]]
    indent: int = 0

    def lines(self, width: int) -> Iterator[Text]:
        labels = [label.cell_len for label, _ in self.pairs]
        widest = max((cells for cells in labels if cells <= width // 2), default=0)
        margin = self.indent + widest + _GAP
        for label, value in self.pairs:
            lines = list(wrap(value, width - margin))
            opening = Text.assemble(" " * self.indent, label)
            fits = value.no_wrap or margin + lines[0].cell_len <= width
            if label.cell_len <= widest and fits:
                yield Text.assemble(opening, " " * (margin - opening.cell_len), lines.pop(0))
            elif label:
                yield opening
            yield from (_indented(line, margin, width) for line in lines)


@dataclass(frozen=True)
class Table(_Lines):
    """Prose wraps within its column. A name that leaves no room takes a line of its own."""

    headers: Sequence[Text]
    figures: Sequence[bool]
    """Which columns are aligned right, and never wrap."""
    rows: Sequence[Sequence[Text]]

    def lines(self, width: int) -> Iterator[Text]:
        needs = [list(map(_need, row, self.figures)) for row in self.rows]
        most = self._most_kept(needs, width)
        kept = [
            [cell if need <= most else Text() for cell, need in zip(row, wants, strict=True)]
            for row, wants in zip(self.rows, needs, strict=True)
        ]
        widths = self._widths(kept, width)
        yield from self._row(self.headers, widths)
        yield Text("─" * min(sum(widths) + _GAP * (len(widths) - 1), width), "dim")
        for row, cells, wants in zip(self.rows, kept, needs, strict=True):
            if wants[0] > most:
                yield from wrap(row[0], width)
            yield from self._row(cells, widths)
            for cell, need in zip(row[1:], wants[1:], strict=True):
                if need > most:
                    yield from Paragraph(cell, _GAP).lines(width)

    def _most_kept(self, needs: Sequence[Sequence[int]], width: int) -> int:
        """The widest word that can stay in its column."""
        room = width - _GAP * (len(self.headers) - 1)
        columns = [
            (header.cell_len, {row[index] for row in needs})
            for index, header in enumerate(self.headers)
        ]
        wide = {need for _, column in columns for need in column if need > _NARROWEST_PROSE}
        for most in sorted(wide, reverse=True):
            least = (max([title, *(n for n in column if n <= most)]) for title, column in columns)
            if sum(least) <= room:
                return most
        return _NARROWEST_PROSE

    def _widths(self, rows: Sequence[Sequence[Text]], width: int) -> list[int]:
        """Each column's full width, less what the widest prose must give up."""
        columns = list(zip(self.headers, *rows, strict=True))
        widths = [max(cell.cell_len for cell in column) for column in columns]
        least = [
            max(_need(cell, figure) for cell in column)
            for column, figure in zip(columns, self.figures, strict=True)
        ]
        for _ in range(sum(widths) + _GAP * (len(widths) - 1) - width):
            if loose := [index for index, cells in enumerate(widths) if cells > least[index]]:
                widths[max(loose, key=widths.__getitem__)] -= 1
        return widths

    def _row(self, cells: Sequence[Text], widths: Sequence[int]) -> Iterator[Text]:
        for parts in zip_longest(*map(wrap, cells, widths), fillvalue=Text()):
            pieces: list[Text | str] = []
            for part, width, figure in zip(parts, widths, self.figures, strict=True):
                space = " " * (width - part.cell_len)
                pieces += [space, part, " " * _GAP] if figure else [part, space, " " * _GAP]
            line = Text.assemble(*pieces)
            line.rstrip()
            yield line


def _need(cell: Text, figure: bool) -> int:
    """The narrowest column in which the cell still reads well."""
    if figure or cell.cell_len <= _NARROWEST_PROSE:
        return cell.cell_len
    return max(_NARROWEST_PROSE, *map(cell_len, re.split("[ \n]", cell.plain)))


def _indented(line: Text, indent: int, width: int) -> Text:
    """A long word gives up as much of its indent as it must to fit."""
    return Text.assemble(" " * max(min(indent, width - line.cell_len), min(indent, _GAP)), line)

"""Numbers and counts as messages and reports spell them."""

from __future__ import annotations

import math


def number(value: float | None) -> str:
    """Three significant digits, or every digit of a whole number that is short enough to read."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def percent(fraction: float | None) -> str:
    """A relative error or a share."""
    if fraction is None:
        return "-"
    if not math.isfinite(fraction):
        return "non-finite"
    return f"{number(100 * fraction)}%" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def count(amount: int, noun: str, plural: str | None = None) -> str:
    """`1 op`, `1,200 ops`."""
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"

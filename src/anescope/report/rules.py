"""The long form of each rule, for `explain` and for the reference page."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from anescope.findings import RULES, Rule
from anescope.report.json import document
from anescope.report.terminal import View, fields, table, text

_PACKAGE = Path(__file__).parents[1]


def all_rules() -> Mapping[str, Rule]:
    """Every rule by id. A rule is declared in a module named `rules` or `*_rules`."""
    for path in _PACKAGE.rglob("*rules.py"):
        importlib.import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
    return dict(sorted(RULES.items()))


def show(rule: Rule) -> View:
    yield text(f"{rule.id}: {rule.title}", "bold")
    yield ""
    yield text(rule.explanation)
    yield ""
    yield fields([("remedy", rule.remedy), ("source", rule.source)])


def show_index(rules: Iterable[Rule]) -> View:
    yield table(["rule", "meaning"], ((rule.id, rule.title) for rule in rules))


def to_json(rules: Iterable[Rule]) -> dict[str, Any]:
    return document("explain", None, {"rules": [vars(rule) for rule in rules]})

"""Rewrites docs/rules.md from the rules in the code: `python scripts/rules_page.py`."""

import re
from pathlib import Path

from anescope.report.rules import all_rules

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"


def page() -> str:
    sections = [
        "# Rules",
        "What `anescope explain RULE` says. `scripts/rules_page.py` writes this page.",
    ]
    for rule in all_rules().values():
        title, explanation, remedy, source = (
            re.sub(r"([*<\[])", r"\\\1", text)
            for text in (rule.title, rule.explanation, rule.remedy, rule.source)
        )
        sections += [f"## {rule.id}", f"**{title}.** {explanation}"]
        sections += [f"Remedy: {remedy}", f"Source: {source}"]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

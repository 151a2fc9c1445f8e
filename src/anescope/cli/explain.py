from __future__ import annotations

import click

from anescope.cli import completion
from anescope.cli.help import Verb
from anescope.cli.output import Output, reporting
from anescope.errors import unknown
from anescope.report import rules as report


@click.command(cls=Verb)
@click.argument("rule", required=False, shell_complete=completion.rules)
@reporting
def explain(output: Output, rule: str | None) -> None:
    """Say what a finding means and what to do about it. Without RULE, list them all.

    \b
    Examples:
      anescope explain overflow
      anescope explain --json -
    """
    rules = report.all_rules()
    if rule is None:
        output.emit(report.show_index(rules.values()), report.to_json(rules.values()))
    elif rule in rules:
        output.emit(report.show(rules[rule]), report.to_json([rules[rule]]))
    else:
        raise unknown("rule", rule, rules)

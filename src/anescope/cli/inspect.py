from __future__ import annotations

from typing import Any

import click

from anescope.cli import options
from anescope.cli.help import Verb
from anescope.cli.output import Output, reporting


@click.command(cls=Verb)
@options.model
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option("-t", "--tensors", is_flag=True, help="List every computed tensor.")
@click.option("--constants", is_flag=True, help="List constants too.")
@options.function
@reporting
def inspect(output: Output, **given: Any) -> None:
    """Show what a model holds, or find tensors in it.

    A PATTERN is part of a tensor's name, a glob or an op type. No weight is read.

    \b
    Examples:
      anescope inspect Model.mlpackage
      anescope inspect Model.mlpackage softmax 'hidden_*'
      anescope inspect Model.mlmodelc --tensors --json -
    """
    from anescope.formats.inspection import inspect
    from anescope.report import inspect as report

    inspection = inspect(**given)
    output.emit(report.show(inspection), report.to_json(inspection))

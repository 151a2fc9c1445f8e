from __future__ import annotations

from typing import Any

import click

from anescope.cli import options
from anescope.cli.output import Output, reporting


@click.command()
@options.model
@options.inputs
@options.judged_numerics
@options.tolerance
@click.option(
    "--expect",
    multiple=True,
    type=options.PATH,
    metavar="OUT.npz",
    help="The right outputs, such as the source model's; one for each sample.",
)
@options.function
@options.state
@options.chip
@options.os
@reporting
def check(output: Output, **given: Any) -> int:
    """Is the model right on the Neural Engine? If not, name the op at fault.

    Exits 1 if the model is faulty.

    \b
    Examples:
      anescope check Model.mlpackage -i inputs.npz
      anescope check Model.mlmodelc -i photos/ --chip a18
      anescope check Model.mlpackage -i inputs.npz --expect pytorch.npz
    """
    from anescope.diagnosis.check import check
    from anescope.report import check as report

    result = check(**given)
    output.emit(report.show(result), report.to_json(result))
    return int(result.verdict == "faulty")

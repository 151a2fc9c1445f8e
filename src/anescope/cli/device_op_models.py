from __future__ import annotations

from pathlib import Path

import click

from anescope.cli import options
from anescope.cli.help import Verb
from anescope.cli.output import Output, reporting


@click.command("op-models", cls=Verb)
@click.option(
    "-o", "--output", "folder", type=options.PATH, required=True, help="The folder to write."
)
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="An op type, a probe's name or a glob; repeatable. Default: everything.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    show_default=True,
    help="For inputs and weights.",
)
@options.chip
@options.os
@reporting
def op_models(
    output: Output, folder: Path, only: tuple[str, ...], seed: int, chip: str, os: str
) -> None:
    """Write a model for each op type, and probes of arithmetic.

    The folder is a project for `device run`. Its results give the chip's support table, and score
    anescope's emulation. The probes expect what --chip is emulated to compute.

    \b
    Examples:
      anescope device op-models -o Suite --chip a18
      anescope device op-models -o Suite --only conv --only 'reduce_*' --force
      anescope device op-models -o Probes --only 'probe_*'
    """
    from anescope.apple.op_models.suite import write_suite
    from anescope.engine.chips import Target
    from anescope.report import op_models as report

    suite = write_suite(folder, Target.named(chip, os), only=only, seed=seed, force=output.force)
    output.emit(report.show(suite), report.to_json(suite))

"""`anescope probe`."""

from __future__ import annotations

from pathlib import Path

import click

from anescope.apple.probe import survey
from anescope.apple.probe.introspection import DEFAULT_CLASSES
from anescope.apple.probe.program import Size, build_program
from anescope.cli.help import Verb
from anescope.cli.options import PATH
from anescope.cli.output import Output, reporting
from anescope.errors import InputError, UnavailableError
from anescope.report import probe as report


@click.command(cls=Verb)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--classes", is_flag=True, help="Dump the classes NAME..., or a dozen usual ones.")
@click.option(
    "--channels",
    default=survey.DEFAULT_SIZE.channels,
    show_default=True,
    metavar="N",
    help="The convolution's channels.",
)
@click.option(
    "--width",
    default=survey.DEFAULT_SIZE.width,
    show_default=True,
    metavar="N",
    help="Its input's width.",
)
@click.option(
    "--evaluations",
    type=click.IntRange(1, 100_000),
    default=survey.EVALUATIONS,
    show_default=True,
    metavar="N",
    help="How many calls to time.",
)
@click.option("--sweep", is_flag=True, help="Vary the size, for the call floor and peak TFLOP/s.")
@click.option("--power", is_flag=True, help="Add ANE power from powermetrics; run sudo -v first.")
@click.option("--emit", type=PATH, metavar="DIR", help="Only write the program; works anywhere.")
@reporting
def probe(
    names: tuple[str, ...],
    classes: bool,
    channels: int,
    width: int,
    evaluations: int,
    sweep: bool,
    power: bool,
    emit: Path | None,
    output: Output,
) -> int:
    """Run the Neural Engine directly, through a private API.

    Compiles an identity convolution, verifies its output and times it, without Core ML. Any macOS
    update may change the API, so each call is checked first and made in a child process.

    \b
    Examples:
      anescope probe --sweep
      anescope probe --classes _ANEClient _ANERequest
      anescope probe --emit identity
    """
    if names and not classes:
        raise InputError(f"probe takes no model; to dump a class, write --classes {names[0]}.")
    if classes + bool(emit) + (sweep or power) > 1:
        raise InputError("--classes and --emit go neither together nor with --sweep or --power.")
    size = Size(channels, width)
    if emit:
        paths = build_program(size).write(emit, force=output.force)
        output.emit(report.show_emitted(size, paths), report.emitted_to_json(size, paths))
        return 0
    if classes:
        dump = survey.dump_classes(names or DEFAULT_CLASSES)
        output.emit(report.show_classes(dump), report.to_json(dump))
        return 0
    result = survey.probe(size, evaluations=evaluations, sweep=sweep, power=power)
    output.emit(report.show(result), report.to_json(result))
    if result.evaluation is None:
        return UnavailableError.exit_status
    return 0 if result.verified else 1

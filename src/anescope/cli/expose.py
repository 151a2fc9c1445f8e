from __future__ import annotations

from pathlib import Path

import click

from anescope.cli import completion, options
from anescope.cli.help import Verb
from anescope.cli.output import Output, reporting


@click.command(cls=Verb)
@options.model
@click.argument(
    "names", nargs=-1, required=True, metavar="NAME...", shell_complete=completion.tensors
)
@click.option(
    "-o",
    "--output",
    "destination",
    type=options.PATH,
    help="The package to write. Default: MODEL_debug.mlpackage.",
)
@options.function
@reporting
def expose(
    output: Output,
    model: Path,
    names: tuple[str, ...],
    destination: Path | None,
    function: str | None,
) -> int:
    """Write a copy of a model with more tensors as outputs.

    A NAME is a tensor's name or a glob; `anescope inspect` finds them. Exits 1, writing nothing,
    if all are outputs already.

    \b
    Examples:
      anescope expose Model.mlpackage var_42 attn_weights
      anescope expose Model.mlmodelc 'hidden_states_*' -o Debug.mlpackage
    """
    from anescope.edit.expose import expose
    from anescope.report import expose as report

    exposed = expose(model, names, destination, function=function, force=output.force)
    output.emit(report.show(exposed), report.to_json(exposed))
    return 0 if exposed.path else 1

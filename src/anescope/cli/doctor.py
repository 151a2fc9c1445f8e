from __future__ import annotations

import time
from pathlib import Path

import click

from anescope.cli import options
from anescope.cli.help import Verb
from anescope.cli.output import Output, reporting
from anescope.errors import InputError
from anescope.files import require_writable


@click.command(cls=Verb)
@click.option("--self-test", is_flag=True, help="On a Mac, exercise every path that needs one.")
@click.option(
    "-o",
    "--output",
    "bundle",
    type=options.PATH,
    metavar="FILE.zip",
    help="Where the self-test's bundle goes. Default: a dated name, here.",
)
@reporting
def doctor(output: Output, self_test: bool, bundle: Path | None) -> int:
    """Say what works on this machine, and how to get the rest.

    The self-test also holds the real Neural Engine against our emulation, and Apple's plan against
    our prediction. It exits 1 if a path fails.

    \b
    Examples:
      anescope doctor
      anescope doctor --self-test -o self-test.zip
    """
    from anescope.report import doctor as report
    from anescope.validation.doctor import doctor

    if self_test:
        return _self_test(output, bundle or Path(time.strftime("anescope-%Y%m%d-%H%M%S.zip")))
    if bundle:
        raise InputError("--output has no effect without --self-test; --json saves this report.")
    checkup = doctor()
    output.emit(report.show(checkup), report.to_json(checkup))
    return 0


def _self_test(output: Output, bundle: Path) -> int:
    from anescope.report import doctor as report
    from anescope.report.json import dumps
    from anescope.validation.self_test import anonymous, save_bundle, self_test

    require_writable(bundle, force=output.force)
    result = self_test()
    data = anonymous(report.self_test_to_json(result))
    save_bundle(result, dumps(data), bundle, force=output.force)
    output.emit(report.show_self_test(result, bundle), data)
    return int(result.failed)

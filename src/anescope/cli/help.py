"""`--help` with its options in sections, so that a verb's own come first, and usage errors."""

from __future__ import annotations

import re

import click

_OWN = "Options"
_SECTIONS = {
    "Model and target": (
        *("--function", "--all-functions", "--list-functions"),
        *("--state", "--save-state", "--shape", "--chip", "--os"),
    ),
    "Hardware": (
        *("--on", "--compute-units", "--save", "--recording", "--case", "--timeout"),
        *("--device", "--simulator", "--team", "--bundle-prefix"),
    ),
    "Reporting": ("--html", "--json", "--force", "--limit", "--help"),
}
_WIDEST_OPTION = 22
# click adds a number's bounds, which only matter in the error that names them.
_BOUNDS = re.compile(r"(; )?[\d.<=]*x[<>]=?[\d.]+(?=\]$)")


class Verb(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`check MODEL inputs.npz` and `-i *.npz` are easy slips, so the error names the remedy."""
        ctx.allow_extra_args = any(param.name == "inputs" for param in self.params)
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            ctx.fail(f"Unexpected argument {extra[0]!r}; put -i before each file of inputs.")
        return extra

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in (_OWN, *_SECTIONS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                names, described = record
                homes = (title for title, held in _SECTIONS.items() if {*option.opts} & {*held})
                described = _BOUNDS.sub("", described).removesuffix("[]").rstrip()
                sections[next(homes, _OWN)].append((names, described))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=_WIDEST_OPTION)

"""What a page is about: one function on one chip, with all that is known of its ops."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote
from xml.etree.ElementTree import Element

from anescope.diagnosis.check import Check
from anescope.engine.chips import Target
from anescope.errors import ModelError
from anescope.findings import Finding
from anescope.graph import Function, Model, TensorType
from anescope.profiling.analysis import Analysis, analyse
from anescope.profiling.profile import Profile
from anescope.profiling.shapes import Shapes, specialised
from anescope.report.html.markup import tag, visible


@dataclass(frozen=True)
class Subject:
    model: Model
    function: Function
    """Typed for `shapes`."""
    shapes: Shapes
    target: Target
    analysis: Analysis
    findings: tuple[Finding, ...]
    check: Check | None = None
    place: int = 0
    """Among the subjects of its page."""

    @classmethod
    def of_check(cls, check: Check) -> Subject:
        function = check.model.function(check.function)
        inputs = (var.name for var in function.body.inputs if isinstance(var.type, TensorType))
        given = {name: check.tensors[name].shape for name in inputs if name in check.tensors}
        shapes: Shapes = {}
        # A function that cannot take its own shapes is faulty, which the findings explain.
        with suppress(ModelError):
            function, shapes = specialised(function, given)
        analysis = analyse(function, check.target)
        return cls(check.model, function, shapes, check.target, analysis, check.findings, check)

    @classmethod
    def of_profile(cls, profile: Profile, model: Model, place: int = 0) -> Subject:
        function, shapes = specialised(model.function(profile.function), profile.shapes)
        return cls(model, function, shapes, profile.target, profile, profile.findings, None, place)

    @property
    def label(self) -> str:
        return f"{self.function.name} on {self.target.label}"

    def link(self, name: str) -> Element:
        """To an op, in the form that `assets/state.js` reads."""
        view = f"view={self.place}&" if self.place else ""
        return tag("a.op", name, href=f"#{view}op={quote(visible(name), safe='')}")

"""A function as an app sees it: images, flexible shapes, optional inputs and class labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from anescope.graph.types import DType

FeatureKind = Literal["tensor", "image", "state", "scalar", "string", "dictionary", "sequence"]
ColorSpace = Literal["RGB", "BGR", "GRAYSCALE", "GRAYSCALE_FLOAT16"]


@dataclass(frozen=True)
class Feature:
    """One input, output or state. An image's shapes are its tensor's: [1, channels, H, W]."""

    name: str
    kind: FeatureKind = "tensor"
    dtype: DType | None = None
    """For a dictionary or a sequence, the type of its keys or items."""
    shape: tuple[int, ...] | None = None
    """The default shape. Outputs may not declare one."""
    shape_range: tuple[tuple[int, int | None], ...] = ()
    """Inclusive bounds for each axis; None is unbounded."""
    enumerated_shapes: tuple[tuple[int, ...], ...] = ()
    color_space: ColorSpace | None = None
    optional: bool = False
    default: float | None = None
    """What fills an optional input that is left out."""
    description: str = ""

    @property
    def flexible(self) -> bool:
        return any(low != high for low, high in self.shape_range) or len(self.enumerated_shapes) > 1


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Feature, ...] = ()
    outputs: tuple[Feature, ...] = ()
    states: tuple[Feature, ...] = ()
    predicted_label: str | None = None
    """A classifier's output for its top label."""
    predicted_probabilities: str | None = None
    """A classifier's output for its dictionary of probabilities."""

"""How far one tensor is from another, with the care that infinities and NaN need."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anescope.interpreter import half
from anescope.interpreter.values import Array, Value

# Below this, squares may have underflowed in the fast path's single precision.
_FAINT = 1e-24


@dataclass(frozen=True, slots=True)
class Comparison:
    """Sums rather than ratios, so that the iterations of a loop add up."""

    low: float = math.inf
    high: float = -math.inf
    """The range of the reference's finite values."""
    signal: float = 0.0
    noise: float = 0.0
    """Sums of squares, of the reference and of the difference, where both are finite."""
    reference_nonfinite: int = 0
    nonfinite: int = 0
    spoiled: int = 0
    """Elements where just one side is finite, or the two are not the same infinity."""

    @property
    def finite_error(self) -> float:
        """The relative L2 error of the finite elements; absolute if the reference is all zeros."""
        return math.sqrt(self.noise / (self.signal or 1.0))

    @property
    def error(self) -> float:
        return math.inf if self.spoiled else self.finite_error

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(
            min(self.low, other.low),
            max(self.high, other.high),
            self.signal + other.signal,
            self.noise + other.noise,
            self.reference_nonfinite + other.reference_nonfinite,
            self.nonfinite + other.nonfinite,
            self.spoiled + other.spoiled,
        )


def numeric(value: Value) -> Array | None:
    """A value as numbers, if it has any: a tensor, or a classifier's probabilities."""
    if isinstance(value, Mapping):
        return np.array(list(value.values()), np.float32)
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" else None


def compare(reference: Array, other: Array) -> Comparison:
    if reference.shape != other.shape:  # an op whose output shape depends on values has diverged
        return compare(reference, reference) + Comparison(
            spoiled=max(reference.size, other.size, 1)
        )
    if not reference.size:
        return Comparison()
    with np.errstate(all="ignore"):
        low, high, signal, noise = half.compare(reference, other)
        if math.isfinite(signal + noise) and (signal > _FAINT or low == high == 0):
            return Comparison(low, high, signal, noise)
        return _compare_with_care(reference, other)


def _compare_with_care(reference: Array, other: Array) -> Comparison:
    known, finite = np.isfinite(reference), np.isfinite(other)
    both = known & finite
    alike = both | (reference == other) | (np.isnan(reference) & np.isnan(other))
    values = np.where(both, reference, 0).astype(np.float64).ravel()
    misses = values - np.where(both, other, 0).ravel()
    ranged = reference[known]
    return Comparison(
        float(ranged.min()) if ranged.size else math.inf,
        float(ranged.max()) if ranged.size else -math.inf,
        float(values @ values),
        float(misses @ misses),
        *(int(mask.size - np.count_nonzero(mask)) for mask in (known, finite, alike)),
    )

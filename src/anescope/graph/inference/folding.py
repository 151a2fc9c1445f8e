"""The values of small tensors, so that shapes which a model computes can be followed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anescope.graph.inference.indexing import slices
from anescope.graph.inference.site import Known, Site, Undetermined
from anescope.graph.types import TensorType

MOST_ELEMENTS = 256
"""Far more than a shape or a table of pads has, and far fewer than a weight."""

_UNARY: dict[str, Callable[[Known], Any]] = {
    **dict.fromkeys(
        ["cast", "expand_dims", "flatten2d", "identity", "reshape", "squeeze"], np.copy
    ),
    "abs": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "logical_not": lambda x: 1 - x,
    "round": np.round,
    "sqrt": np.sqrt,
}
_BINARY: dict[str, Callable[[Known, Known], Any]] = {
    "add": np.add,
    "equal": np.equal,
    "floor_div": np.floor_divide,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mod": np.mod,
    "mul": np.multiply,
    "not_equal": np.not_equal,
    "pow": np.power,
    "real_div": np.divide,
    "sub": np.subtract,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_prod": np.prod,
    "reduce_sum": np.sum,
}


def _all(site: Site, name: str) -> list[Known]:
    """The parameter's arguments, with those that are not known at all filled with NaN."""
    values = []
    for argument, type in zip(site.arguments(name), site.tensors(name), strict=True):
        if type.size is None or type.size > MOST_ELEMENTS:
            raise Undetermined
        value = site.facts.value(argument)
        values.append(
            np.full([dim or 0 for dim in type.shape or ()], np.nan) if value is None else value
        )
    return values


def _one(site: Site, name: str = "x") -> Known:
    return _all(site, name)[0]


def _binary(site: Site) -> Any:
    x, y = _one(site, "x"), _one(site, "y")
    return np.where(np.isnan(x) | np.isnan(y), np.nan, _BINARY[site.op_type](x, y))


def _reduce(site: Site) -> Any:
    x = _one(site)
    return _REDUCTIONS[site.op_type](x, tuple(site.ints("axes", range(x.ndim))))


def _select(site: Site) -> Any:
    cond = _one(site, "cond")
    return np.where(np.isnan(cond), np.nan, np.where(cond, _one(site, "a"), _one(site, "b")))


def _concat(site: Site) -> Any:
    values, axis = np.atleast_1d(*_all(site, "values")), site.integer("axis")
    values = [values] if isinstance(values, np.ndarray) else values
    if site.flag("interleave"):
        return np.stack(values, axis % values[0].ndim + 1)
    return np.concatenate(values, axis)


def _gather(site: Site) -> Any:
    if site.integer("batch_dims", 0):
        raise Undetermined
    return np.take(_one(site), site.ints("indices"), site.integer("axis", 0))


def _slice_by_index(site: Site) -> Any:
    if None in (picks := slices(site)):
        raise Undetermined
    return _one(site)[tuple(picks)]


def _slice_by_size(site: Site) -> Any:
    rest = _one(site)[tuple(slice(begin, None) for begin in site.ints("begin"))]
    return rest[tuple(slice(None if size == -1 else size) for size in site.ints("size"))]


def _split(site: Site) -> Any:
    cuts = np.cumsum(site.ints("split_sizes"))[:-1] if "split_sizes" in site else None
    parts = site.integer("num_splits") if cuts is None else cuts
    return np.split(_one(site), parts, site.integer("axis"))


_FOLDS: dict[str, Callable[[Site], Any]] = {
    **dict.fromkeys(_UNARY, lambda site: _UNARY[site.op_type](_one(site))),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "clip": lambda site: np.clip(_one(site), _one(site, "alpha"), _one(site, "beta")),
    "concat": _concat,
    "fill": lambda site: np.full(site.ints("shape"), _one(site, "value")),
    "gather": _gather,
    "range_1d": lambda site: np.arange(*(_one(site, n).item() for n in ("start", "end", "step"))),
    "reverse": lambda site: np.flip(_one(site), tuple(site.ints("axes", range(len(site.shape()))))),
    "select": _select,
    "shape": lambda site: np.array(site.shape(), np.float64),
    "slice_by_index": _slice_by_index,
    "slice_by_size": _slice_by_size,
    "split": _split,
    "stack": lambda site: np.stack(_all(site, "values"), site.integer("axis")),
    "tile": lambda site: np.tile(_one(site), site.ints("reps")),
    "transpose": lambda site: np.transpose(_one(site), site.ints("perm")),
}


def fold(site: Site, outputs: list[TensorType]) -> list[Known]:
    """The op's results as far as they are known, or none if they are large or out of reach."""
    sizes = [output.size for output in outputs]
    if site.op_type not in _FOLDS or any(size is None or size > MOST_ELEMENTS for size in sizes):
        return []
    try:
        with np.errstate(all="ignore"):
            results = _FOLDS[site.op_type](site)
            results = results if site.op_type == "split" else [results]
            return [_held_as(*pair) for pair in zip(results, outputs, strict=True)]
    except (Undetermined, ValueError, IndexError):
        # Arguments that misfit are for the rule, or the run, to report.
        return []


def _held_as(result: Any, type: TensorType) -> Known:
    value = np.asarray(result, np.float64).reshape([dim or 0 for dim in type.shape or ()])
    if type.dtype.is_float:
        return value.astype(np.float32).astype(np.float64)
    return np.asarray(np.trunc(value) if type.dtype.is_integer else np.abs(np.sign(value)))

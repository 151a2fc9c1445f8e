"""The one set of input shapes at which a flexible function is profiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from anescope.errors import InputError, ModelError, unknown
from anescope.formats.inputs.slots import Slot, with_rank
from anescope.graph.model import Function
from anescope.graph.signature import Feature
from anescope.graph.types import TensorType, spell_shape

Shapes = Mapping[str, tuple[int, ...]]


def specialised(
    function: Function, wanted: Mapping[str, Sequence[int]] | None = None
) -> tuple[Function, Shapes]:
    """The function typed for `wanted` and the other inputs' defaults; and its flexible shapes."""
    slots = _slots(function)
    chosen = {name: slot.default_shape for name, slot in slots.items() if _is_flexible(slot)}
    for name, shape in (wanted or {}).items():
        if name not in slots:
            raise unknown("input", name, slots)
        if (allowed := slots[name].nearest(tuple(shape))) is None:
            raise InputError(
                f"Input {name!r} cannot have shape {spell_shape(tuple(shape))}; "
                f"expected {slots[name].expected}."
            )
        chosen[name] = allowed
    if all(slots[name].type.size is not None for name in chosen):
        return function, chosen
    from anescope.graph.inference import with_shapes

    in_graph = {name: _in_graph(slots[name], shape) for name, shape in chosen.items()}
    try:
        return with_shapes(function, in_graph), chosen
    except ModelError as error:
        taken = ", ".join(f"{name} {spell_shape(shape)}" for name, shape in chosen.items())
        raise ModelError(
            f"{str(error).rstrip('.')}, given {taken}; choose another shape with --shape."
        ) from None


def _slots(function: Function) -> dict[str, Slot]:
    """Tensors only: a dictionary or a sequence has no shape to choose."""
    features = {feature.name: feature for feature in function.signature.inputs}
    return {
        var.name: Slot(features.get(var.name, Feature(var.name)), var.type)
        for var in function.body.inputs
        if isinstance(var.type, TensorType)
    }


def _is_flexible(slot: Slot) -> bool:
    return slot.type.size is None and slot.bounds is not None


def _in_graph(slot: Slot, shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if slot.type.shape is None else with_rank(shape, len(slot.type.shape)) or shape

"""A function with flexible inputs, typed again for one choice of their shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from anescope.errors import InputError, unknown
from anescope.graph.inference.scope import Scope
from anescope.graph.inference.site import either
from anescope.graph.model import Block, Function, Op, Var
from anescope.graph.types import ListType, StateType, TensorType, Type

_MOST_PASSES = 4


def with_shapes(function: Function, shapes: Mapping[str, tuple[int, ...]]) -> Function:
    """The function with the types that follow from these shapes of its inputs and states.

    Axes whose size depends on data stay unknown. Raises ModelError, naming the op, if the
    function cannot take the shapes.
    """
    declared = {var.name: var.type for var in function.body.inputs}
    for name, shape in shapes.items():
        if name not in declared:
            raise unknown("input", name, declared)
        declared[name] = _reshaped(name, declared[name], tuple(shape))
    body = _Retyping(function).block(function.body, declared.values())
    return replace(function, body=body)


def _reshaped(name: str, type: Type, shape: tuple[int, ...]) -> Type:
    if isinstance(type, StateType):
        return StateType(replace(type.wrapped, shape=shape))
    if not isinstance(type, TensorType):
        raise InputError(f"The input {name!r} is a {type}, which has no shape.")
    return replace(type, shape=shape)


class _Retyping:
    def __init__(self, function: Function) -> None:
        self._declared = function.types
        self._scope = Scope(function.opset)

    def block(self, block: Block, inputs: Iterable[Type]) -> Block:
        variables = tuple(Var(v.name, type) for v, type in zip(block.inputs, inputs, strict=True))
        self._scope.types.update((var.name, var.type) for var in variables)
        return Block(variables, tuple(map(self._op, block.ops)), block.outputs)

    def _op(self, op: Op) -> Op:
        if op.blocks:
            op = replace(op, blocks=self._nested(op))
        if not op.is_constant and not self._settled(op):
            types = self._scope.infer(op.type, op.name, op.inputs, op.blocks)
            if types is not None and len(types) == len(op.outputs):
                op = replace(op, outputs=tuple(map(_refined, op.outputs, types)))
        self._scope.add(op)
        return op

    def _settled(self, op: Op) -> bool:
        """Whether the op's declared types are complete, and nothing that they rest on changed."""
        return all(
            isinstance(var.type, TensorType) and var.type.size is not None for var in op.outputs
        ) and all(self._scope.type_of(name) == self._declared[name] for name in op.needs())

    def _nested(self, op: Op) -> tuple[Block, ...]:
        if op.type != "while_loop":
            return tuple(self.block(block, [v.type for v in block.inputs]) for block in op.blocks)
        # A loop's variables keep only those sizes that the body gives back. Each pass that does
        # not end the search forgets a size, and real loops need two at most.
        types = [self._scope.type_of(name) for name in op.inputs["loop_vars"]]
        for _ in range(_MOST_PASSES):
            blocks = tuple(self.block(block, types) for block in op.blocks)
            after = list(map(either, types, map(self._scope.type_of, blocks[-1].outputs)))
            if after == types:
                return blocks
            types = after
        return tuple(self.block(block, [v.type for v in block.inputs]) for block in op.blocks)


def _refined(declared: Var, inferred: Type) -> Var:
    """The inferred shape, with the declared element type and any size that only it knows."""
    old = declared.type
    if isinstance(old, ListType) and isinstance(inferred, ListType):
        element = _refined(Var(declared.name, old.element), inferred.element).type
        return Var(declared.name, ListType(element, old.length))
    if not (isinstance(old, TensorType) and isinstance(inferred, TensorType)):
        return declared
    if (shape := inferred.shape) is None:
        return declared
    if old.shape is not None and len(old.shape) == len(shape):
        shape = tuple(b if a is None else a for a, b in zip(shape, old.shape, strict=True))
    return Var(declared.name, TensorType(old.dtype, shape))

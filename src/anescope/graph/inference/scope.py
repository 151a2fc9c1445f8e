"""What is known of each variable while a function is walked or built."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from anescope.errors import ModelError
from anescope.graph.constants import Constant
from anescope.graph.inference.folding import MOST_ELEMENTS, fold
from anescope.graph.inference.site import RULES, Known, Site, Undetermined
from anescope.graph.model import Argument, Block, Op
from anescope.graph.types import DType, TensorType, Type


class Scope:
    """Types, constants and folded values by name, for one function and its nested blocks."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.types: dict[str, Type] = {}
        self._constants: dict[str, Constant] = {}
        self._values: dict[str, Known] = {}

    def type_of(self, argument: Argument) -> Type:
        if isinstance(argument, Constant):
            return argument.type
        if argument not in self.types:
            raise ModelError(f"The variable {argument!r} is used before it is defined.")
        return self.types[argument]

    def constant(self, argument: Argument) -> Constant | None:
        return argument if isinstance(argument, Constant) else self._constants.get(argument)

    def value(self, argument: Argument) -> Known | None:
        """A small numeric tensor's value. Weight files are never read for it."""
        if (constant := self.constant(argument)) is None:
            return self._values.get(str(argument))
        type = constant.type
        if not isinstance(type, TensorType) or type.dtype is DType.STRING:
            return None
        if constant.source.external or (type.size or 0) > MOST_ELEMENTS:
            return None
        return np.asarray(constant.read(), np.float64)

    def infer(
        self,
        op_type: str,
        name: str,
        inputs: Mapping[str, tuple[Argument, ...]],
        blocks: tuple[Block, ...] = (),
    ) -> list[Type] | None:
        """The types of an op's outputs; None if they cannot be told. Misfits raise ModelError."""
        if op_type not in RULES:
            return None
        try:
            result = RULES[op_type](Site(op_type, inputs, blocks, self))
        except Undetermined:
            return None
        except (ValueError, LookupError, ArithmeticError) as error:
            raise ModelError(
                f"The {op_type} op {name!r} does not fit its inputs: {error}."
            ) from None
        return result if isinstance(result, list) else [result]

    def add(self, op: Op) -> None:
        """Take note of an op's outputs."""
        for var in op.outputs:
            self.types[var.name] = var.type
            self._constants.pop(var.name, None)
            self._values.pop(var.name, None)
        if op.type == "const":
            self._constants[op.name] = op.attributes["val"]
            return
        tensors = [var.type for var in op.outputs if isinstance(var.type, TensorType)]
        values = fold(Site(op.type, op.inputs, op.blocks, self), tensors)
        self._values.update(zip((var.name for var in op.outputs), values, strict=False))

"""Makes functions in memory, inferring each op's types.

```python
b = Builder()
x = b.input("x", "fp16", (1, 8))
model = b.model([b.op("add", "y", x=b.op("relu", x=x), y=1.0)])
```
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anescope.errors import ModelError
from anescope.graph import parameters
from anescope.graph.constants import Constant
from anescope.graph.inference import Scope
from anescope.graph.model import Argument, Block, Function, Model, Op, Var
from anescope.graph.signature import Feature, Signature
from anescope.graph.types import DictType, DType, Shape, StateType, TensorType, Type

Names = str | Iterable[str]


class Builder:
    """Variables are their names. Names that are given are kept; others are made up."""

    def __init__(self, opset: int = 18) -> None:
        self.opset = opset
        self.scope = Scope(opset)
        self._inputs: list[Var] = []
        self._features: dict[str, Feature] = {}
        self._ops: list[Op] = []
        self._reserved: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    @classmethod
    def extending(cls, function: Function) -> Builder:
        """A builder that knows the function's inputs and variables, but holds none of its ops.

        A new op may be given the name of one that it replaces. Collect the new ops with `take`.
        """
        builder = cls(function.opset)
        builder._inputs = list(function.body.inputs)
        signature = function.signature
        builder._features = {f.name: f for f in (*signature.inputs, *signature.states)}
        builder.scope.types.update(function.types)
        for op in function.ops:
            builder.scope.add(op)
        return builder

    def input(self, name: str, dtype: DType | str, shape: Shape, **feature: Any) -> str:
        """Declare an input. `feature` sets fields of its Feature: `kind="image"`, `shape_range`."""
        type = TensorType(_dtype(dtype), tuple(shape))
        if None in shape and not {"shape_range", "enumerated_shapes"} & feature.keys():
            feature["shape_range"] = tuple((dim or 1, dim) for dim in shape)
        ranges, choices = feature.get("shape_range"), feature.get("enumerated_shapes")
        least = [low for low, _ in ranges] if ranges else choices[0] if choices else shape
        default = tuple(feature.pop("default_shape", None) or (dim or 1 for dim in least))
        return self.declare(Feature(name, dtype=type.dtype, shape=default, **feature), type)

    def state(self, name: str, dtype: DType | str, shape: tuple[int, ...]) -> str:
        """Declare a state, for `read_state(input=)` and `write_state(input=, data=)`."""
        type = TensorType(_dtype(dtype), tuple(shape))
        return self.declare(Feature(name, "state", type.dtype, tuple(shape)), StateType(type))

    def declare(self, feature: Feature, type: Type) -> str:
        """Declare an input or a state in full."""
        self._inputs.append(Var(feature.name, type))
        self._features[feature.name] = feature
        self.scope.types[feature.name] = type
        return feature.name

    def const(self, value: Any, dtype: DType | str | None = None, name: str | None = None) -> str:
        """A `const` op. Python's numbers become int32 and fp32; a Constant is taken as it is."""
        if not isinstance(value, Constant):
            value = Constant.of(value, None if dtype is None else _dtype(dtype))
        name = name or self.unique("const")
        attributes = {"name": Constant.of(name), "val": value}
        self.append(Op("const", {}, (Var(name, value.type),), attributes, (), len(self._ops)))
        return name

    def op(self, type: str, name: str | None = None, **inputs: Any) -> str:
        """An op with one output, or the first of several. See `ops`."""
        return next(iter(self.ops(type, name, **inputs)), "")

    def ops(
        self,
        type: str,
        name: str | Sequence[str] | None = None,
        *,
        types: Type | Sequence[Type] | None = None,
        blocks: tuple[Block, ...] = (),
        **inputs: Any,
    ) -> tuple[str, ...]:
        """Add an op, and give the names of its outputs.

        A str is a variable, except for parameters that are strings, such as `mode`. Numbers and
        arrays become constants, of the type of the op's data unless they count or index; pass a
        Constant to choose. None leaves a parameter out. `types` overrides inference.
        """
        names = [name or self.unique(type)] if name is None or isinstance(name, str) else [*name]
        self.reserve(names)
        arguments = self._arguments(type, names[0], inputs)
        if types is None:
            types = self.scope.infer(type, names[0], arguments, blocks)
        if types is None:
            raise ModelError(f"The type of the {type} op {names[0]!r} cannot be inferred.")
        types = types if isinstance(types, Sequence) else [types]
        names += [self.unique(names[0]) for _ in types[len(names) :]]
        outputs = tuple(map(Var, names, types))
        attributes = {"name": Constant.of(names[0])}
        if self._takes_attributes(type):
            attributes |= {k: v[0] for k, v in arguments.items() if isinstance(v[0], Constant)}
            arguments = {}
        self.append(Op(type, arguments, outputs, attributes, blocks, len(self._ops)))
        return tuple(var.name for var in outputs)

    def cond(
        self,
        pred: str,
        if_true: Callable[[], Names],
        if_false: Callable[[], Names],
        name: str | Sequence[str] | None = None,
    ) -> tuple[str, ...]:
        """A `cond`. Each function adds its branch's ops to this builder and returns the results."""
        return self.ops("cond", name, pred=pred, blocks=(self.block(if_true), self.block(if_false)))

    def while_loop(
        self,
        loop_vars: Sequence[Any],
        test: Callable[..., Names],
        body: Callable[..., Names],
        name: str | Sequence[str] | None = None,
    ) -> tuple[str, ...]:
        """A `while_loop`. Both functions are called with the loop's variables."""
        initial = [var if isinstance(var, str) else self.const(var) for var in loop_vars]
        types = [self.type_of(var) for var in initial]
        blocks = self.block(test, types), self.block(body, types)
        return self.ops("while_loop", name, loop_vars=initial, blocks=blocks)

    def block(self, build: Callable[..., Names], inputs: Iterable[Type] = ()) -> Block:
        """The nested block that `build` makes when it is called with the block's inputs."""
        variables = tuple(Var(self.unique("loop_var"), type) for type in inputs)
        self.scope.types.update((var.name, var.type) for var in variables)
        outer, self._ops = self._ops, []
        try:
            outputs = _names(build(*(var.name for var in variables)))
            return Block(variables, tuple(self._ops), outputs)
        finally:
            self._ops = outer

    def append(self, op: Op) -> None:
        """Add an op that already exists."""
        for block in op.blocks:
            self.scope.types.update((var.name, var.type) for var in block.inputs)
            self.scope.types.update(
                (v.name, v.type) for inner in block.walk() for v in inner.outputs
            )
        self._ops.append(op)
        self.scope.add(op)

    def take(self) -> tuple[Op, ...]:
        """The ops added since the last call. Their variables stay known."""
        ops, self._ops = tuple(self._ops), []
        return ops

    def function(self, outputs: Names, name: str = "main") -> Function:
        """The function so far. Returning both outputs of a `classify` makes it a classifier."""
        outputs = _names(outputs)
        features = self._features.values()
        classified = [var.name for op in self._ops if op.type == "classify" for var in op.outputs]
        signature = Signature(
            tuple(feature for feature in features if feature.kind != "state"),
            tuple(describe(output, self.type_of(output)) for output in outputs),
            tuple(feature for feature in features if feature.kind == "state"),
            *(var if var in outputs else None for var in classified[:2]),
        )
        body = Block(tuple(self._inputs), tuple(self._ops), outputs)
        return Function(name, self.opset, body, signature)

    def model(self, outputs: Names) -> Model:
        functions = {"main": self.function(outputs)}
        return Model(Path("model.mlpackage"), "mlpackage", "ml_program", functions)

    def type_of(self, argument: Argument) -> Type:
        return self.scope.type_of(argument)

    def tensor_type(self, argument: Argument) -> TensorType:
        type = self.type_of(argument)
        type = type.wrapped if isinstance(type, StateType) else type
        if not isinstance(type, TensorType):
            raise ModelError(f"The variable {argument!r} is a {type}, not a tensor.")
        return type

    def shape(self, argument: Argument) -> Shape:
        if (shape := self.tensor_type(argument).shape) is None:
            raise ModelError(f"The rank of the variable {argument!r} is not known.")
        return shape

    def reserve(self, names: Iterable[str]) -> None:
        """Keep names from being made up, so that they can be given later."""
        self._reserved.update(names)

    def unique(self, stem: str) -> str:
        """A name that is not in use, and never will be: `stem` itself if that is free."""
        name = stem
        while name in self.scope.types or name in self._reserved:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._reserved.add(name)
        return name

    def _takes_attributes(self, op_type: str) -> bool:
        return op_type.startswith("constexpr_") and (
            self.opset < 18 or op_type in ("constexpr_affine_dequantize", "constexpr_cast")
        )

    def _arguments(
        self, op_type: str, name: str, given: Mapping[str, Any]
    ) -> dict[str, tuple[Argument, ...]]:
        values = {key: _items(key, value) for key, value in given.items() if value is not None}

        def shape_of(key: str) -> Shape:
            value = values[key][0]
            return self.shape(value) if isinstance(value, str | Constant) else np.shape(value)

        for key, value in parameters.defaults(op_type, self.opset, shape_of).items():
            values.setdefault(key, _items(key, value))
        data = self._data_type(op_type, values)
        return {
            key: tuple(self._argument(op_type, name, key, item, data) for item in items)
            for key, items in values.items()
        }

    def _data_type(self, op_type: str, values: Mapping[str, list[Any]]) -> DType | None:
        """The element type of the op's data: a variable's if any is, else a constant's."""
        keys = sorted(values, key=lambda key: key != "x")
        data = [v for key in keys if parameters.is_data(op_type, key) for v in values[key]]
        types = [self.type_of(item) for item in data if isinstance(item, str | Constant)]
        # A flag such as `output_sequence` may come first, and says nothing of the data.
        plain = sorted(data, key=lambda item: isinstance(item, bool))
        types += [Constant.of(item).type for item in plain[:1] if not types]
        types = [type.wrapped if isinstance(type, StateType) else type for type in types]
        return next((type.dtype for type in types if isinstance(type, TensorType)), None)

    def _argument(
        self, op_type: str, name: str, key: str, item: Any, data: DType | None
    ) -> Argument:
        if isinstance(item, str):
            return item
        if not isinstance(item, Constant):
            value = np.asarray(item)
            with np.errstate(over="ignore"):
                dtype = parameters.constant_dtype(op_type, self.opset, key, value, data)
                item = Constant.of(value, dtype)
        if self._takes_attributes(op_type):
            return item
        return self.const(item, name=self.unique(f"{name}_{key}"))


def describe(name: str, type: Type) -> Feature:
    """The feature by which an app sees an output of this type."""
    if isinstance(type, DictType) and isinstance(type.key, TensorType):
        return Feature(name, "dictionary", type.key.dtype)
    if not isinstance(type, TensorType):
        return Feature(name, "sequence")
    if type.shape == () and type.dtype in (DType.STRING, DType.INT64):
        return Feature(name, "string" if type.dtype is DType.STRING else "scalar", type.dtype)
    static = None if type.size is None else tuple(dim or 0 for dim in type.shape or ())
    return Feature(name, "tensor", type.dtype, static)


def _items(key: str, value: Any) -> list[Any]:
    if key in parameters.STRINGS and not isinstance(value, Constant):
        return [Constant.of(str(value))]
    return list(value) if key in parameters.VARIADIC else [value]


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _dtype(dtype: DType | str) -> DType:
    return DType.named(dtype) if isinstance(dtype, str) else dtype

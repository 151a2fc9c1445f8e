"""The graph as MIL text, spelled as Apple's compiler spells version 1.3."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from anescope.formats.blob import Blob
from anescope.formats.text_reader import DEFAULT_VALUES, FLEXIBLE_SHAPES
from anescope.formats.text_values import WORD
from anescope.graph import (
    Argument,
    Block,
    Constant,
    DictType,
    DType,
    Feature,
    Function,
    Inline,
    ListType,
    Model,
    Op,
    StateType,
    TensorType,
    TupleType,
    Type,
    Var,
)
from anescope.graph.types import spell_shape

_STRING = TensorType(DType.STRING)
_SHAPES = DictType(_STRING, TensorType(DType.INT32, (None,)))
_RANGES = DictType(_STRING, ListType(TensorType(DType.INT32, (2,))))
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def format_program(model: Model) -> str:
    """Constants that lie in a weight file are written as references to it; others in full."""
    lines = [line for name, item in model.functions.items() for line in _function(name, item)]
    return "\n".join(["program(1.3)", "{", *lines, "}", ""])


def _function(name: str, function: Function) -> Iterator[str]:
    attributes = _attributes({**function.attributes, **_input_facts(function.signature.inputs)})
    head = f"func {_name(name)}<ios{function.opset}>({_variables(function.body.inputs)})"
    yield f"    {head}{attributes and ' '}{attributes} {{"
    yield from _body(function.body, " " * 8, ";")


def _body(block: Block, indent: str, ending: str) -> Iterator[str]:
    for op in block.ops:
        yield from _op(op, indent + "    ")
    yield f"{indent}}} -> ({', '.join(map(_name, block.outputs))}){ending}"


def _op(op: Op, indent: str) -> Iterator[str]:
    results = f"{_variables(op.outputs)} = " if op.outputs else ""
    inputs = ", ".join(f"{key} = {_arguments(op.inputs[key])}" for key in sorted(op.inputs))
    call = f"{indent}{results}{op.type}({inputs}){_attributes(op.attributes)}"
    yield call if op.blocks else f"{call};"
    for index, block in enumerate(op.blocks, start=1):
        parameters = f"({_variables(block.inputs)}) " if block.inputs else ""
        yield f"{indent}    {parameters}{{"
        yield from _body(block, indent + "    ", ";" if index == len(op.blocks) else "")


def _variables(variables: Iterable[Var]) -> str:
    return ", ".join(f"{_type(var.type)} {_name(var.name)}" for var in variables)


def _arguments(arguments: tuple[Argument, ...]) -> str:
    spelled = ", ".join(
        _name(item) if isinstance(item, str) else _value(item) for item in arguments
    )
    return spelled if len(arguments) == 1 else f"({spelled})"


def _attributes(attributes: Mapping[str, Constant]) -> str:
    spelled = ", ".join(f"{key} = {_value(attributes[key])}" for key in sorted(attributes))
    return spelled and f"[{spelled}]"


def _name(name: str) -> str:
    return name if re.fullmatch(WORD, name) else _scalar(name)


def _type(type: Type) -> str:
    match type:
        case TensorType(dtype, ()):
            return str(dtype)
        case TensorType(dtype, shape):
            return f"tensor<{dtype}, {'*' if shape is None else spell_shape(shape)}>"
        case StateType(wrapped):
            return f"state<{_type(wrapped)}>"
        case ListType(element, length):
            return f"list<{_type(element)}, {'?' if length is None else length}>"
        case DictType(key, value):
            return f"dict<{_type(key)}, {_type(value)}>"
        case TupleType(elements):
            return f"tuple<{', '.join(map(_type, elements))}>"


def _value(constant: Constant) -> str:
    if isinstance(blob := constant.source, Blob):
        path = _scalar(blob.file.reference)
        literal = f"BLOBFILE(path = string({path}), offset = uint64({blob.offset}))"
    else:
        literal = _literal(constant.read(), constant.type)
    return f"{_type(constant.type)}({literal})"


def _literal(value: Any, type: Type) -> str:
    match type:
        case ListType(element):
            return f"[{', '.join(_literal(item, element) for item in value)}]"
        case DictType(key, item):
            pairs = (f"{{{_literal(k, key)}, {_literal(v, item)}}}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        case TupleType(elements):
            return f"({', '.join(map(_literal, value, elements))})"
    return _nested(np.asarray(value).tolist())


def _nested(value: Any) -> str:
    return f"[{', '.join(map(_nested, value))}]" if isinstance(value, list) else _scalar(value)


def _scalar(value: str | float | bool) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, float) and math.isfinite(value):
        return re.sub(r"\.?0*p", "p", value.hex())
    return str(value).lower()


def _input_facts(inputs: tuple[Feature, ...]) -> dict[str, Constant]:
    """The attributes in which the compiler records optional inputs and flexible shapes."""
    facts = {}
    if defaults := {item.name: float(item.default or 0) for item in inputs if item.optional}:
        facts[DEFAULT_VALUES] = Constant(
            DictType(_STRING, TensorType(DType.FP32)), Inline(defaults)
        )
    if sections := list(_shape_sections(inputs)):
        type = TupleType(tuple(TupleType((_STRING, type)) for _, type, _ in sections))
        value = tuple((title, content) for title, _, content in sections)
        facts[FLEXIBLE_SHAPES] = Constant(type, Inline(value))
    return facts


def _shape_sections(inputs: tuple[Feature, ...]) -> Iterator[tuple[str, Type, Any]]:
    flexible = [item for item in inputs if item.shape_range or item.enumerated_shapes]
    if flexible:
        yield "DefaultShapes", _SHAPES, {item.name: item.shape or () for item in flexible}
    ranges = {
        item.name: [(low, -1 if high is None else high) for low, high in item.shape_range]
        for item in flexible
        if item.shape_range
    }
    if ranges:
        yield "RangeDims", _RANGES, ranges
    choices: dict[str, dict[str, tuple[int, ...]]] = {}
    for item in flexible:
        for index, shape in enumerate(item.enumerated_shapes):
            choices.setdefault(str(index), {})[item.name] = shape
    if choices:
        yield "EnumeratedShapes", DictType(_STRING, _SHAPES), choices

"""Types and constants in MIL text, and the cursor that reads them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from anescope.errors import ModelError
from anescope.formats.blob import Weights
from anescope.formats.packing import Array, checked, shaped
from anescope.graph import (
    Constant,
    DictType,
    DType,
    Inline,
    ListType,
    Shape,
    StateType,
    TensorType,
    TupleType,
    Type,
)
from anescope.limits import NESTING

WORD = r"[\w@]+"
STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# A tensor type as Apple's compiler spells it. Matching these whole, and looking them up, is what
# makes the parser fast; any other spelling takes the general path.
PLAIN_TYPE = r"(?:tensor<\w+, \[[\d?, ]*\]>|[a-z]\w*(?![\w@]|\s*<))"

_SPACE = re.compile(r"\s*")
_NAME = re.compile(rf"({WORD}|{STRING})\s*", re.DOTALL)
_INTEGER = re.compile(r"([0-9]{1,20})\s*")
_PLAIN_TYPE = re.compile(rf"({PLAIN_TYPE})\s*")
_PLAIN_VALUE = re.compile(rf'({PLAIN_TYPE})\(({STRING}|[^()"]*)\)\s*', re.DOTALL)
_SCALAR = re.compile(rf"{STRING}|[^\s,\[\]]+", re.DOTALL)
_TENSOR_PIECE = re.compile(rf"({STRING}|[-+.\w]+|[\[\],])\s*", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_UNESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_BOOLS = {"true": True, "false": False, "1": True, "0": False}
_DTYPES = {str(dtype): dtype for dtype in DType}


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    """The source of a tensor that is written out in the text. Some hold whole weights."""

    text: str

    @property
    def external(self) -> bool:
        return False

    def read(self, type: Type) -> Array:
        assert isinstance(type, TensorType)
        convert = _converter(type.dtype)
        values = []
        for item in _SCALAR.findall(self.text):
            try:
                values.append(convert(item))
            except (ValueError, KeyError, OverflowError):
                raise ModelError(f"A constant of type {type} holds {item[:40]!r}.") from None
        return shaped(values, type)


def _converter(dtype: DType) -> Callable[[str], Any]:
    if dtype.is_float:
        return lambda text: float.fromhex(text) if "x" in text or "X" in text else float(text)
    return int if dtype.is_integer else _BOOLS.__getitem__ if dtype is DType.BOOL else _unquote


def _unquote(text: str) -> str:
    if not text.startswith('"'):
        return text
    return _ESCAPE.sub(lambda match: _UNESCAPED.get(match[1], match[1]), text[1:-1])


class Cursor:
    """A position in MIL text, always at the start of a token."""

    def __init__(self, text: str, source: str, weights: Weights) -> None:
        self.text, self.at = text, 0
        self._source, self._weights = source, weights
        self._types: dict[str, Type] = {name: TensorType(dtype) for name, dtype in _DTYPES.items()}
        self.take(_SPACE)

    def error(self, expected: str) -> ModelError:
        line = self.text.count("\n", 0, self.at) + 1
        if self.at == len(self.text):
            return ModelError(f"{self._source} is truncated at line {line}: expected {expected}.")
        found = self.text[self.at : self.at + 24].splitlines()[0]
        return ModelError(f"{self._source}, line {line}: expected {expected}, found {found!r}.")

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def sees(self, token: str) -> bool:
        return self.text.startswith(token, self.at)

    def accept(self, token: str) -> bool:
        if not self.text.startswith(token, self.at):
            return False
        self.at += len(token)
        self.take(_SPACE)
        return True

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.error(repr(token))

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Yield at each item of a comma-separated list, for the caller to read it."""
        self.expect(opening)
        while not self.accept(closing):
            yield
            if not self.accept(",") and not self.sees(closing):
                raise self.error(f"',' or {closing!r}")

    def name(self) -> str:
        if match := self.take(_NAME):
            return _unquote(match[1])
        raise self.error("a name")

    def type(self, depth: int = 0) -> Type:
        start = self.at
        if (match := self.take(_PLAIN_TYPE)) and match[1] in self._types:
            return self._types[match[1]]
        NESTING.check(depth, f"The depth of a type in {self._source}")
        self.at = start
        type = self._compound_type(depth + 1)
        if match:
            self._types[match[1]] = type
        return type

    def _compound_type(self, depth: int) -> Type:
        start, kind = self.at, self.name()
        if kind == "tuple":
            return TupleType(tuple(self.type(depth) for _ in self.items("<", ">")))
        if kind not in ("tensor", "tensor_buffer", "state", "list", "dict"):
            self.at = start
            raise self.error("a type")
        self.expect("<")
        first = self.type(depth)
        type: Type
        if kind == "list":
            self.expect(",")
            type = ListType(first, self._dim())
        elif not isinstance(first, TensorType) or (kind != "state" and first.shape != ()):
            self.at = start
            raise self.error(f"a {kind} of plain elements")
        elif kind == "state":
            type = StateType(first)
        elif kind == "dict":
            self.expect(",")
            type = DictType(first, self.type(depth))
        else:
            type = checked(TensorType(first.dtype, self._tensor_shape(kind)))
        self.expect(">")
        return type

    def _tensor_shape(self, kind: str) -> Shape | None:
        if kind == "tensor":
            self.expect(",")
            return self._shape()
        # A buffer, in `analytics.mil`, also has strides. They do not change what it holds.
        layout = {}
        while self.accept(","):
            key = self.name()
            self.expect("=")
            layout[key] = self._shape()
        return layout.get("shape")

    def _shape(self) -> Shape | None:
        return None if self.accept("*") else tuple(self._dim() for _ in self.items("[", "]"))

    def _dim(self) -> int | None:
        if match := self.take(_INTEGER):
            return int(match[1])
        if not self.accept("?"):
            raise self.error("a length or '?'")
        return None

    def value(self, depth: int = 0) -> Constant:
        match = _PLAIN_VALUE.match(self.text, self.at)
        if match and match[1] in self._types:
            self.at = match.end()
            return Constant(self._types[match[1]], Literal(match[2]))
        type = self.type()
        self.expect("(")
        if self.accept("BLOBFILE"):
            constant = Constant(type, self._weights.blob(*self._blob_reference(depth + 1)))
        elif not isinstance(type, TensorType):
            constant = Constant(type, Inline(self._literal(type)))
        elif match:
            self.at = match.end(2)
            constant = Constant(type, Literal(match[2]))
        else:
            constant = Constant(type, self._tensor_literal())
        self.expect(")")
        return constant

    def _blob_reference(self, depth: int) -> tuple[str, int]:
        NESTING.check(depth, f"The depth of a value in {self._source}")
        start, fields = self.at, {}
        for _ in self.items("(", ")"):
            key = self.name()
            self.expect("=")
            fields[key] = self.value(depth)
        scalars = {
            key: field.read().item()
            for key, field in fields.items()
            if isinstance(field.source, Literal) and getattr(field.type, "shape", None) == ()
        }
        match scalars:
            case {"path": str(path), "offset": int(offset)} if offset >= 0:
                return path, offset
        self.at = start
        raise self.error("a weight's path and offset")

    def _tensor_literal(self) -> Literal:
        start, depth = self.at, 0
        while match := self.take(_TENSOR_PIECE):
            depth += (match[1] == "[") - (match[1] == "]")
            if depth <= 0:
                return Literal(self.text[start : self.at])
        raise self.error("a value")

    def _literal(self, type: Type) -> Any:
        match type:
            case TensorType():
                array = self._tensor_literal().read(type)
                return array.item() if np.ndim(array) == 0 else array
            case ListType(element):
                return [self._literal(element) for _ in self.items("[", "]")]
            case DictType(key, item):
                return dict(self._fixed("{", (key, item), "}") for _ in self.items("{", "}"))
            case TupleType(elements):
                return self._fixed("(", elements, ")")
        raise self.error("a value of a type that can be constant")

    def _fixed(self, opening: str, types: tuple[Type, ...], closing: str) -> tuple[Any, ...]:
        self.expect(opening)
        values = []
        for index, type in enumerate(types):
            if index:
                self.expect(",")
            values.append(self._literal(type))
        self.expect(closing)
        return tuple(values)

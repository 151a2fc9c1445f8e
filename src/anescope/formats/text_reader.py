"""MIL text, as in a compiled model's `model.mil` or in `analytics.mil`, to the graph."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from anescope.errors import ModelError
from anescope.formats.blob import Weights
from anescope.formats.damage import read_text
from anescope.formats.description import completed
from anescope.formats.names import resolved
from anescope.formats.proto_reader import OPSETS
from anescope.formats.text_values import WORD, Cursor
from anescope.graph import Argument, Block, Constant, Feature, Function, Model, Op, Signature, Var
from anescope.limits import NESTING

FLEXIBLE_SHAPES = "FlexibleShapeInformation"
DEFAULT_VALUES = "CoreML_InputDefaultValues"

_VERSION = re.compile(r"[\d.]+\s*")
_OPSET = re.compile(r"<\s*(\w+)\s*>\s*")
_OPSETS = {f"ios{number}": number for number in OPSETS.values()} | {"ios19": 26}
_CALL = re.compile(rf"({WORD})\s*(?:<\s*\w+\s*>\s*)?(?=\()")
_KEY = re.compile(rf"({WORD})\s*=\s*")
_VARIABLE = re.compile(rf'({WORD})\s*(?=[,)])|(?=")')


def parse_program(text: str, source: str = "The MIL text") -> Model:
    """A model from MIL text. `source` names the text in errors. Weight files cannot be read."""
    return _model(_Parser(text.removeprefix("\ufeff"), source, Weights(None)), Path("model.mil"))


def read_program_text(file: Path) -> Model:
    return _model(_Parser(read_text(file), str(file), Weights(file.parent)), file)


def _model(parser: _Parser, path: Path) -> Model:
    functions = parser.program()
    default = "main" if "main" in functions else next(iter(functions))
    return Model(path, "mil", "ml_program", functions, default)


class _Parser(Cursor):
    def program(self) -> dict[str, Function]:
        self.expect("program", "(")
        self.take(_VERSION)
        self.expect(")")
        self._attributes()
        self.expect("{")
        functions: dict[str, Function] = {}
        while not (functions and self.accept("}")):
            function = self._function()
            if functions.setdefault(function.name, function) is not function:
                raise ModelError(f"The program defines the function {function.name!r} twice.")
        if self.at < len(self.text):
            raise self.error("the end of the program")
        return functions

    def _function(self) -> Function:
        self.expect("func")
        name, start = self.name(), self.at
        opset = self.take(_OPSET)
        if not opset or opset[1] not in _OPSETS:
            self.at = start
            raise self.error("an opset from <ios15> to <ios26>")
        inputs = self._parameters()
        attributes = self._attributes()
        body = resolved(self._block(inputs, 0))
        self.accept(";")
        signature = _signature(body, attributes)
        return Function(name, _OPSETS[opset[1]], body, signature, attributes)

    def _parameters(self) -> tuple[Var, ...]:
        return tuple(self._variable() for _ in self.items("(", ")"))

    def _variable(self) -> Var:
        type = self.type()
        return Var(self.name(), type)

    def _block(self, inputs: tuple[Var, ...], depth: int) -> Block:
        NESTING.check(depth, "The depth of nested blocks")
        self.expect("{")
        ops: list[Op] = []
        while not self.accept("}"):
            ops.append(self._op(len(ops), depth))
        self.expect("->")
        return Block(inputs, tuple(ops), tuple(self.name() for _ in self.items("(", ")")))

    def _op(self, position: int, depth: int) -> Op:
        outputs = []
        if not (call := self.take(_CALL)):
            outputs.append(self._variable())
            while not self.accept("="):
                self.expect(",")
                outputs.append(self._variable())
            if not (call := self.take(_CALL)):
                raise self.error("an op and its arguments")
        inputs = {self._key(): self._arguments() for _ in self.items("(", ")")}
        attributes = self._attributes()
        blocks = []
        while not self.accept(";"):
            if not (self.sees("(") or self.sees("{")):
                raise self.error("';'")
            blocks.append(self._block(self._parameters() if self.sees("(") else (), depth + 1))
        return Op(call[1], inputs, tuple(outputs), attributes, tuple(blocks), position)

    def _key(self) -> str:
        if match := self.take(_KEY):
            return match[1]
        raise self.error("a name and '='")

    def _arguments(self) -> tuple[Argument, ...]:
        if self.sees("("):
            return tuple(self._argument() for _ in self.items("(", ")"))
        return (self._argument(),)

    def _argument(self) -> Argument:
        if match := self.take(_VARIABLE):
            return match[1] or self.name()
        return self.value()

    def _attributes(self) -> dict[str, Constant]:
        return {self._key(): self.value() for _ in self.items("[", "]")} if self.sees("[") else {}


def _signature(body: Block, attributes: dict[str, Constant]) -> Signature:
    """Moves what the compiler says about inputs out of `attributes` and into their features."""
    signature = completed(Signature(), body)
    given = [attributes.pop(key, None) for key in (FLEXIBLE_SHAPES, DEFAULT_VALUES)]
    try:
        shapes, defaults = (dict(value.read()) if value else {} for value in given)
        inputs = tuple(_described(feature, shapes, defaults) for feature in signature.inputs)
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise ModelError(
            f"The program's {FLEXIBLE_SHAPES} or {DEFAULT_VALUES} is damaged."
        ) from None
    return replace(signature, inputs=inputs)


def _described(feature: Feature, shapes: dict[str, Any], defaults: dict[str, Any]) -> Feature:
    name = feature.name
    if name in defaults:
        feature = replace(feature, optional=True, default=float(defaults[name]))
    if name not in shapes.get("DefaultShapes", {}):
        return feature
    ranges = shapes.get("RangeDims", {}).get(name, ())
    # The shapes of several inputs go together, so all are put in one order.
    choices = sorted(
        shapes.get("EnumeratedShapes", {}).values(),
        key=lambda choice: [(key, *choice[key]) for key in sorted(choice)],
    )
    return replace(
        feature,
        shape=tuple(map(int, shapes["DefaultShapes"][name])),
        shape_range=tuple((int(low), None if high < 0 else int(high)) for low, high in ranges),
        enumerated_shapes=tuple(tuple(map(int, item[name])) for item in choices if name in item),
    )

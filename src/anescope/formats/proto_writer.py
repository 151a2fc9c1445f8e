"""The graph to an ML Program's protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from anescope.formats.blob import Blob
from anescope.formats.names import fresh_name
from anescope.formats.proto_reader import OPSETS, Origin
from anescope.formats.proto_values import Immediate, write_type, write_value
from anescope.formats.schema import Message
from anescope.formats.weight_store import WeightStore, constants_of
from anescope.graph import Argument, Block, Constant, Function, Op, Type, Var

_OPSET_NAMES = {number: name for name, number in OPSETS.items()}


def write_function(
    program: Message, name: str, function: Function, store: WeightStore, origin: Origin
) -> None:
    """Put a function into a copy of the origin's `Program`. Unchanged ops keep their messages."""
    message, writer = program.functions[name], _Writer(function, store, origin.operations)
    opset = message.opset = _OPSET_NAMES[function.opset]
    message.ClearField("inputs")
    message.ClearField("attributes")
    writer.variables(message.inputs, function.body.inputs)
    writer.attributes(message.attributes, function.attributes)
    # Bodies for other opsets would no longer match this one.
    for other in set(message.block_specializations) - {opset}:
        del message.block_specializations[other]
    body = message.block_specializations[opset]
    body.outputs[:] = function.body.outputs
    if not (body.operations and store.keeps_all and function.body.ops == origin.bodies.get(name)):
        body.ClearField("operations")
        writer.ops(body.operations, function.body)


class _Writer:
    def __init__(
        self, function: Function, store: WeightStore, originals: Mapping[Op, Message]
    ) -> None:
        self._opset, self._store, self._originals = function.opset, store, originals
        self._taken = set(function.types)
        self._types: dict[Type, Message] = {}

    def ops(self, operations: Message, block: Block) -> None:
        for op in block.ops:
            if op in self._originals and (self._store.keeps_all or _has_no_weights(op)):
                operations.append(self._originals[op])
            else:
                self._op(operations, op)

    def _op(self, operations: Message, op: Op) -> None:
        inputs = {
            parameter: [self._hoisted(operations, op, parameter, item) for item in arguments]
            for parameter, arguments in op.inputs.items()
        }
        message = operations.add(type=op.type)
        for parameter, arguments in inputs.items():
            bindings = message.inputs[parameter].arguments
            for argument in arguments:
                if isinstance(argument, str):
                    bindings.add(name=argument)
                else:
                    self._value(bindings.add().value, argument)
        self.variables(message.outputs, op.outputs)
        self.attributes(message.attributes, op.attributes)
        for block in op.blocks:
            nested = message.blocks.add(outputs=block.outputs)
            self.variables(nested.inputs, block.inputs)
            self.ops(nested.operations, block)

    def _hoisted(self, operations: Message, op: Op, parameter: str, argument: Argument) -> Argument:
        """coremltools lets only constant ops refer to a weight file, so others get a `const`."""
        if isinstance(argument, str) or op.is_constant:
            return argument
        if not self._store.belongs_in_file(argument, self._opset):
            return argument
        name = fresh_name(
            f"{op.outputs[0].name if op.outputs else op.type}_{parameter}", self._taken
        )
        attributes = {"name": Constant.of(name), "val": argument}
        self._op(operations, Op("const", {}, (Var(name, argument.type),), attributes))
        return name

    def variables(self, messages: Message, variables: Iterable[Var]) -> None:
        for var in variables:
            self._type(messages.add(name=var.name).type, var.type)

    def attributes(self, messages: Message, attributes: Mapping[str, Constant]) -> None:
        for key, constant in attributes.items():
            self._value(messages[key], constant)

    def _value(self, message: Message, constant: Constant) -> None:
        if self._store.belongs_in_file(constant, self._opset):
            blob = message.blobFileValue
            blob.fileName, blob.offset = self._store.store(constant)
            self._type(message.type, constant.type)
        elif isinstance(constant.source, Immediate):
            message.CopyFrom(constant.source.message)
            self._type(message.type, constant.type)
        else:
            write_value(message, constant.read(), constant.type)

    def _type(self, message: Message, type: Type) -> None:
        if type not in self._types:
            self._types[type] = message.__class__()
            write_type(self._types[type], type)
        message.CopyFrom(self._types[type])


def _has_no_weights(op: Op) -> bool:
    ops = (op, *(inner for block in op.blocks for inner in block.walk()))
    return not any(isinstance(value.source, Blob) for item in ops for value in constants_of(item))

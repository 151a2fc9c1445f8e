"""Signatures and metadata to a `ModelDescription` message. What has not changed is left alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from anescope.formats.description import (
    ARRAY_DTYPES,
    COLOR_SPACES,
    METADATA_FIELDS,
    completed,
    interface_of,
    read_feature,
    read_metadata,
)
from anescope.formats.schema import Message
from anescope.graph import DType, Feature, Model, Signature

_ARRAY_CODES = {dtype: code for code, dtype in ARRAY_DTYPES.items()}
_COLOR_CODES = {name: code for code, name in COLOR_SPACES.items()}
_DEFAULT_FIELDS = {DType.INT32: "intDefaultValue", DType.FP64: "doubleDefaultValue"}
_INTERFACE_FIELDS = (
    "input",
    "output",
    "state",
    "predictedFeatureName",
    "predictedProbabilitiesName",
)


def write_description(message: Message, model: Model) -> None:
    before = message.__class__()
    before.CopyFrom(message)
    several = bool(before.functions) or list(model.functions) != ["main"]
    for field in ("functions", "defaultFunctionName", *_INTERFACE_FIELDS):
        message.ClearField(field)
    for name, function in model.functions.items():
        interface, original = message, interface_of(before, name)
        if several:
            interface = message.functions.add(name=name)
            if isinstance(original, type(interface)):
                interface.CopyFrom(original)
        _write_interface(interface, completed(function.signature, function.body), original)
    if several:
        known = model.default_function in model.functions
        message.defaultFunctionName = model.default_function if known else message.functions[0].name
    if read_metadata(message) != model.metadata:
        _write_metadata(message.metadata, model.metadata)


def _write_metadata(message: Message, metadata: Mapping[str, str]) -> None:
    for key, field in METADATA_FIELDS.items():
        setattr(message, field, metadata.get(key, ""))
    message.ClearField("userDefined")
    message.userDefined.update({k: v for k, v in metadata.items() if k not in METADATA_FIELDS})


def _write_interface(message: Message, signature: Signature, original: Message) -> None:
    for field in _INTERFACE_FIELDS:
        message.ClearField(field)
    _write_features(message.input, signature.inputs, original.input)
    _write_features(message.output, signature.outputs, original.output)
    _write_features(message.state, signature.states, original.state)
    message.predictedFeatureName = signature.predicted_label or ""
    message.predictedProbabilitiesName = signature.predicted_probabilities or ""


def _write_features(messages: Message, features: Iterable[Feature], originals: Message) -> None:
    unchanged = {read_feature(original): original for original in originals}
    for feature in features:
        if feature in unchanged:
            messages.append(unchanged[feature])
        else:
            message = messages.add(name=feature.name, shortDescription=feature.description)
            _write_type(message.type, feature)


def _write_type(message: Message, feature: Feature) -> None:
    message.isOptional = feature.optional
    key = "string" if feature.dtype is DType.STRING else "int64"
    match feature.kind:
        case "tensor":
            _write_array(message.multiArrayType, feature)
        case "state":
            _write_array(message.stateType.arrayType, feature)
        case "image":
            _write_image(message.imageType, feature)
        case "scalar" if feature.dtype and feature.dtype.is_float:
            message.doubleType.SetInParent()
        case "scalar" | "string":
            (message.int64Type if feature.kind == "scalar" else message.stringType).SetInParent()
        case "dictionary":
            getattr(message.dictionaryType, f"{key}KeyType").SetInParent()
        case "sequence":
            getattr(message.sequenceType, f"{key}Type").SetInParent()


def _write_array(message: Message, feature: Feature) -> None:
    dtype = feature.dtype or DType.FP32
    if dtype not in _ARRAY_CODES:
        dtype = DType.FP32 if dtype.is_float else DType.INT32
    message.dataType = _ARRAY_CODES[dtype]
    message.shape.extend(feature.shape or ())
    for shape in feature.enumerated_shapes:
        message.enumeratedShapes.shapes.add(shape=shape)
    for bounds in () if feature.enumerated_shapes else feature.shape_range:
        _write_bounds(message.shapeRange.sizeRanges.add(), bounds)
    if feature.default is not None:
        default = int(feature.default) if dtype is DType.INT32 else feature.default
        setattr(message, _DEFAULT_FIELDS.get(dtype, "floatDefaultValue"), default)


def _write_image(message: Message, feature: Feature) -> None:
    message.colorSpace = _COLOR_CODES[feature.color_space or "RGB"]
    if feature.shape:
        message.height, message.width = feature.shape[-2:]
    for *_, height, width in feature.enumerated_shapes:
        message.enumeratedSizes.sizes.add(height=height, width=width)
    if feature.shape_range and not feature.enumerated_shapes:
        _write_bounds(message.imageSizeRange.heightRange, feature.shape_range[-2])
        _write_bounds(message.imageSizeRange.widthRange, feature.shape_range[-1])


def _write_bounds(message: Message, bounds: tuple[int, int | None]) -> None:
    message.lowerBound, message.upperBound = bounds[0], -1 if bounds[1] is None else bounds[1]

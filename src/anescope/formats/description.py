"""A `ModelDescription` message to signatures and metadata."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from anescope.formats.schema import Message
from anescope.graph import Block, DictType, DType, Feature, Signature, StateType, TensorType, Var
from anescope.graph.signature import ColorSpace

ARRAY_DTYPES = {
    65552: DType.FP16,
    65568: DType.FP32,
    65600: DType.FP64,
    131080: DType.INT8,
    131104: DType.INT32,
}
COLOR_SPACES: dict[int, ColorSpace] = {
    10: "GRAYSCALE",
    20: "RGB",
    30: "BGR",
    40: "GRAYSCALE_FLOAT16",
}
METADATA_FIELDS = {
    "description": "shortDescription",
    "author": "author",
    "license": "license",
    "version": "versionString",
}


def read_metadata(description: Message) -> dict[str, str]:
    """The standard entries that are set, then the model's own."""
    message = description.metadata
    standard = {key: getattr(message, field) for key, field in METADATA_FIELDS.items()}
    entries = {key: value for key, value in standard.items() if value}
    return entries | {k: v for k, v in sorted(message.userDefined.items()) if k not in entries}


def interface_of(description: Message, function: str | None) -> Message:
    """The message that lists a function's features: its own, or else the whole model's."""
    wanted = function or description.defaultFunctionName
    return next((item for item in description.functions if item.name == wanted), description)


def read_signature(description: Message, function: str | None = None) -> Signature:
    message = interface_of(description, function)
    return Signature(
        inputs=tuple(map(read_feature, message.input)),
        outputs=tuple(map(read_feature, message.output)),
        states=tuple(map(read_feature, message.state)),
        predicted_label=message.predictedFeatureName or None,
        predicted_probabilities=message.predictedProbabilitiesName or None,
    )


def read_feature(message: Message) -> Feature:
    type = message.type
    feature = Feature(message.name, optional=type.isOptional, description=message.shortDescription)
    match type.WhichOneof("Type"):
        case "multiArrayType":
            return _array(feature, type.multiArrayType)
        case "stateType":
            return _array(replace(feature, kind="state"), type.stateType.arrayType)
        case "imageType":
            return _image(feature, type.imageType)
        case "int64Type":
            return replace(feature, kind="scalar", dtype=DType.INT64, shape=())
        case "doubleType":
            return replace(feature, kind="scalar", dtype=DType.FP64, shape=())
        case "stringType":
            return replace(feature, kind="string", dtype=DType.STRING, shape=())
        case "dictionaryType":
            numbered = type.dictionaryType.HasField("int64KeyType")
            return replace(feature, kind="dictionary", dtype=_key_dtype(numbered))
        case "sequenceType":
            numbered = type.sequenceType.HasField("int64Type")
            return replace(feature, kind="sequence", dtype=_key_dtype(numbered))
    return feature


def _key_dtype(numbered: bool) -> DType:
    return DType.INT64 if numbered else DType.STRING


def _array(feature: Feature, message: Message) -> Feature:
    ranges = tuple(map(_bounds, message.shapeRange.sizeRanges))
    shapes = tuple(tuple(item.shape) for item in message.enumeratedShapes.shapes)
    default = message.WhichOneof("defaultOptionalValue")
    smallest = shapes[0] if shapes else tuple(low for low, _ in ranges)
    return replace(
        feature,
        dtype=ARRAY_DTYPES.get(message.dataType),
        shape=tuple(message.shape) or smallest or None,
        shape_range=ranges,
        enumerated_shapes=shapes,
        default=float(getattr(message, default)) if default else None,
    )


def _image(feature: Feature, message: Message) -> Feature:
    color_space = COLOR_SPACES.get(message.colorSpace, "RGB")
    channels = 3 if color_space in ("RGB", "BGR") else 1
    ranges: tuple[tuple[int, int | None], ...] = ()
    if message.HasField("imageSizeRange"):
        size = message.imageSizeRange
        ranges = (1, 1), (channels, channels), _bounds(size.heightRange), _bounds(size.widthRange)
    sizes = message.enumeratedSizes.sizes
    return replace(
        feature,
        kind="image",
        shape=(1, channels, message.height, message.width) if message.width else None,
        shape_range=ranges,
        enumerated_shapes=tuple((1, channels, size.height, size.width) for size in sizes),
        color_space=color_space,
    )


def _bounds(message: Message) -> tuple[int, int | None]:
    return message.lowerBound, None if message.upperBound < 0 else message.upperBound


def completed(declared: Signature, body: Block) -> Signature:
    """The signature of this body: features as declared, and made from their types otherwise."""
    made = (*body.inputs, *(var for op in body.ops for var in op.outputs))
    outputs = set(body.outputs)
    returned = {var.name: var for var in made if var.name in outputs}
    states = [var for var in body.inputs if isinstance(var.type, StateType)]
    inputs = [var for var in body.inputs if not isinstance(var.type, StateType)]
    label, probabilities = declared.predicted_label, declared.predicted_probabilities
    return Signature(
        inputs=_merged(declared.inputs, map(_input_feature, inputs)),
        outputs=_merged(declared.outputs, (feature_for(returned[name]) for name in body.outputs)),
        states=_merged(declared.states, map(feature_for, states)),
        predicted_label=label if label in returned else None,
        predicted_probabilities=probabilities if probabilities in returned else None,
    )


def _merged(declared: Iterable[Feature], actual: Iterable[Feature]) -> tuple[Feature, ...]:
    derived = {feature.name: feature for feature in actual}
    kept = {feature.name: feature for feature in declared if feature.name in derived}
    return (*kept.values(), *(feature for name, feature in derived.items() if name not in kept))


def feature_for(var: Var) -> Feature:
    """How a variable looks from outside, when nothing else describes it."""
    match var.type:
        case TensorType(DType.STRING, ()):
            return Feature(var.name, "string", DType.STRING, ())
        case TensorType(DType.INT64, ()):
            return Feature(var.name, "scalar", DType.INT64, ())
        case TensorType() as type:
            return Feature(var.name, "tensor", type.dtype, _fixed_shape(type))
        case StateType(type):
            return Feature(var.name, "state", type.dtype, _fixed_shape(type))
        case DictType(TensorType(dtype)):
            return Feature(var.name, "dictionary", dtype)
    return Feature(var.name, "sequence")


def _fixed_shape(type: TensorType) -> tuple[int, ...] | None:
    return None if type.size is None else tuple(dim or 0 for dim in type.shape or ())


def _input_feature(var: Var) -> Feature:
    """Core ML requires a default shape of every input, so open axes are given a length of 1."""
    feature = feature_for(var)
    if feature.shape is not None or not isinstance(var.type, TensorType) or not var.type.shape:
        return feature
    ranges = tuple((1, None) if dim is None else (dim, dim) for dim in var.type.shape)
    return replace(feature, shape=tuple(low for low, _ in ranges), shape_range=ranges)

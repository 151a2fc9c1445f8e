"""The simple models that pipelines put around a network. They run on the CPU, so in fp32."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anescope.errors import ModelError
from anescope.formats.description import read_signature
from anescope.formats.legacy.boundary import classify, input_type
from anescope.formats.legacy.emitter import OPSET, Emitter
from anescope.formats.legacy.network import enum_name
from anescope.formats.legacy.suppression import suppress
from anescope.formats.schema import Message
from anescope.graph import DType, Function, Signature
from anescope.graph.builder import Builder

Lowering = Callable[[Emitter, Message, Signature], Mapping[str | None, str]]
"""From a stage's parameters and features to the variable for each of its outputs."""


def lower_stage(spec: Message) -> Function:
    """The stage as a function, for chaining only.

    Its results are in the order of its output features but not named after them, as a stage may
    write to the very feature that it reads.
    """
    field, signature = spec.WhichOneof("Type"), read_signature(spec.description)
    params, builder = getattr(spec, field), Builder(OPSET)
    outputs = [feature.name for feature in signature.outputs]
    if field == "nonMaximumSuppression":
        signature = _with_thresholds(signature, params)
    for feature in signature.inputs:
        builder.declare(feature, input_type(feature))
    try:
        results = STAGES[field](Emitter(builder, outputs[0], DType.FP32), params, signature)
        function = builder.function(results[name] for name in outputs)
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError(f"The parameters do not fit the features ({error}).") from None
    return replace(function, signature=signature)


def _with_thresholds(signature: Signature, p: Message) -> Signature:
    defaults = {
        p.iouThresholdInputFeatureName: p.iouThreshold,
        p.confidenceThresholdInputFeatureName: p.confidenceThreshold,
    }
    inputs = (replace(f, default=defaults.get(f.name, f.default)) for f in signature.inputs)
    return replace(signature, inputs=tuple(inputs))


def _vector(emit: Emitter, name: str) -> str:
    return emit.ranked(emit.cast(name, DType.FP32), 1)


def _on_vector(apply: Callable[[Emitter, Message, str], str]) -> Lowering:
    return lambda emit, p, signature: {
        signature.outputs[0].name: apply(emit, p, _vector(emit, signature.inputs[0].name))
    }


def _scaler(emit: Emitter, p: Message, x: str) -> str:
    shifted = emit.affine(x, shift=np.array(p.shiftValue or [0.0]))
    return emit.affine(shifted, np.array(p.scaleValue or [1.0]))


def _normalizer(emit: Emitter, p: Message, x: str) -> str:
    norm = {"LMax": "max", "L1": "l1_norm", "L2": "l2_norm"}[enum_name(p, "normType")]
    return emit.op("real_div", x=x, y=emit.op(f"reduce_{norm}", x=x, axes=[0], keep_dims=True))


def _extractor(emit: Emitter, p: Message, x: str) -> str:
    return emit.op("gather", x=x, indices=list(p.extractIndex))


def _imputer(emit: Emitter, p: Message, x: str) -> str:
    value = getattr(p, p.WhichOneof("ImputedValue") or "imputedDoubleValue")
    marker = float(getattr(p, field)) if (field := p.WhichOneof("ReplaceValue")) else math.nan
    absent = (
        emit.op("not_equal", x=x, y=x) if math.isnan(marker) else emit.op("equal", x=x, y=marker)
    )
    return emit.op("select", cond=absent, a=np.array(getattr(value, "vector", value), float), b=x)


def _linear(emit: Emitter, p: Message, x: str) -> str:
    weight = np.array([row.value for row in p.weights], float)
    y = emit.op("linear", x=x, weight=weight, bias=np.array(p.offset or [0.0] * len(weight)))
    match enum_name(p, "postEvaluationTransform"):
        case "Logit":
            return emit.op("sigmoid", x=y)
        case "Probit":
            return emit.affine(emit.op("erf", x=emit.affine(y, math.sqrt(0.5))), 0.5, 0.5)
    return y


def _linear_classifier(emit: Emitter, p: Message, signature: Signature) -> dict[str | None, str]:
    scores = _linear(emit, p, _vector(emit, signature.inputs[0].name))
    if len(p.weights) == 1:
        scores = emit.op("concat", values=[emit.affine(scores, -1.0, 1.0), scores], axis=0)
    elif enum_name(p, "classEncoding") == "ReferenceClass":
        # Each score is then its class's chance against the first, whose own odds are 1.
        odds = emit.op("real_div", x=scores, y=emit.affine(scores, -1.0, 1.0))
        scores = emit.op("concat", values=[[1.0], odds], axis=0)
    shares = emit.op("real_div", x=scores, y=emit.op("reduce_sum", x=scores, axes=[0]))
    names = signature.predicted_label, signature.predicted_probabilities
    return dict(zip(names, classify(emit, shares, p), strict=True))


def _vectorizer(emit: Emitter, p: Message, signature: Signature) -> dict[str | None, str]:
    parts: Sequence[str] = [_vector(emit, column.inputColumn) for column in p.inputList]
    return {signature.outputs[0].name: emit.op("concat", values=parts, axis=0)}


def _identity(emit: Emitter, p: Message, signature: Signature) -> dict[str | None, str]:
    pairs = zip(signature.outputs, signature.inputs, strict=True)
    return {output.name: emit.op("identity", x=given.name) for output, given in pairs}


STAGES: dict[str, Lowering] = {
    "arrayFeatureExtractor": _on_vector(_extractor),
    "featureVectorizer": _vectorizer,
    "glmClassifier": _linear_classifier,
    "glmRegressor": _on_vector(_linear),
    "identity": _identity,
    "imputer": _on_vector(_imputer),
    "nonMaximumSuppression": suppress,
    "normalizer": _on_vector(_normalizer),
    "scaler": _on_vector(_scaler),
}
"""By their field names in `Model`."""

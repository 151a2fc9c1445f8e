"""Core ML's kinds of model, and why there is nothing to analyse in most of them."""

from __future__ import annotations

import re
from pathlib import Path

from anescope.formats import schema
from anescope.formats.damage import read_json

NETWORKS = ("neural_network", "neural_network_classifier", "neural_network_regressor")
PIPELINES = ("pipeline", "pipeline_classifier", "pipeline_regressor")
ONLY_INSPECT = "only `inspect` applies to it"

_IN_THE_SYSTEM = "whose network is part of the operating system and not of the file"
_OPAQUE = "whose parameters are in a private format that only Apple's frameworks read"
_ON_THE_CPU = "which has no neural network and never runs on the Neural Engine"
_DESCRIPTIONS = {
    kind: description
    for names, description in {
        "tree_ensemble_classifier tree_ensemble_regressor": f"a tree ensemble, {_ON_THE_CPU}",
        "glm_classifier glm_regressor": f"a linear model, {_ON_THE_CPU}",
        "vision_feature_print": f"Create ML's image feature extractor, {_IN_THE_SYSTEM}",
        "audio_feature_print": f"Create ML's sound feature extractor, {_IN_THE_SYSTEM}",
        "sound_analysis_preprocessing": "Create ML's sound preprocessor, which the system supplies",
        "text_classifier": f"a text classifier, {_OPAQUE}",
        "word_tagger": f"a word tagger, {_OPAQUE}",
        "word_embedding": f"a word embedding, {_OPAQUE}",
        "gazetteer": f"a gazetteer, {_OPAQUE}",
        "serialized_model": f"a serialized model, {_OPAQUE}",
        "custom_model": "a custom model, whose code is in the app and not in the file",
        "linked_model": "a link to another compiled model, which is the one to open",
        "unknown": "a kind of model that anescope does not know",
    }.items()
    for kind in names.split()
}


def kind_named(field: str) -> str:
    """`neural_network` for the field `neuralNetwork` of `Model`."""
    return re.sub("(?=[A-Z])", "_", field).lower()


def kind_numbered(number: int) -> str | None:
    field = schema.Model_pb2.Model.DESCRIPTOR.fields_by_number.get(number if number < 2**29 else 0)
    return kind_named(field.name) if field and field.containing_oneof else None


def kind_in_metadata(folder: Path) -> str | None:
    file = folder / "metadata.json"
    match read_json(file) if file.is_file() else None:
        case [{"modelType": {"name": str(name)}}, *_]:
            return kind_named(name.removeprefix("MLModelType_"))
    return None


def described(kind: str) -> str:
    """A noun phrase with the reason that it cannot be analysed."""
    article = "an" if kind[0] in "aeiou" and not kind.startswith("one") else "a"
    return _DESCRIPTIONS.get(kind, f"{article} {kind.replace('_', ' ')}, {_ON_THE_CPU}")


def obstacle(path: Path, kind: str) -> str:
    return f"{path.name} is {described(kind)}; {ONLY_INSPECT}."

import json
import shutil
import struct

import numpy as np
import pytest

import anescope
from anescope.errors import ModelError
from anescope.formats import load, schema, write_package
from anescope.graph import DType, Feature
from tests.formats.samples import load_in_coremltools

CLASSIFIER = """program(1.0) { func main<ios16>(tensor<fp32, [1, 3]> x) {
    tensor<fp32, [1, 3]> scores = softmax(axis = tensor<int32, []>(-1), x = x);
} -> (scores); }"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "Net.mlmodelc").mkdir()
    (folder / "model.mil").write_text(CLASSIFIER)
    return folder


def counted(data):
    return struct.pack("<Q", len(data)) + data


def write_binary(folder, labels):
    numbered = isinstance(labels[0], int)
    description = schema.Model_pb2.ModelDescription(
        predictedFeatureName="label", predictedProbabilitiesName="odds"
    )
    label, odds = (description.output.add(name=name).type for name in ("label", "odds"))
    (label.int64Type if numbered else label.stringType).SetInParent()
    getattr(odds.dictionaryType, "int64KeyType" if numbered else "stringKeyType").SetInParent()
    stored = (struct.pack("<q", item) if numbered else counted(item.encode()) for item in labels)
    (folder / "coremldata.bin").write_bytes(
        struct.pack("<II20xQ7sI28x", 502, 5, 7, b"generic", 7)
        + counted(description.SerializeToString())
        + struct.pack("<QQQ", 403, 100 + numbered, len(labels))
        + b"".join(stored)
        + counted(b"scores")
    )


def write_json(folder, labels):
    key = "Int64" if isinstance(labels[0], int) else "String"
    outputs = [
        {"name": "label", "type": key},
        {"name": "odds", "type": "Dictionary", "keyType": key},
    ]
    entry = {"outputSchema": outputs, "classLabels": labels, "specificationVersion": 7}
    (folder / "metadata.json").write_text(json.dumps([entry]))


@pytest.mark.parametrize("describe", [write_binary, write_json])
@pytest.mark.parametrize("labels", [["cat", "écureuil", "dog"], [7, -1, 3]])
def test_a_compiled_classifier_classifies_again(folder, tmp_path, describe, labels):
    describe(folder, labels)
    package = write_package(load(folder), tmp_path / "Net.mlpackage")
    for path in (folder, package):
        result = anescope.run(path, {"x": np.log(np.float32([[1, 2, 1]]))})
        assert result["label"] == labels[1]
        assert result["odds"] == pytest.approx(dict(zip(labels, [0.25, 0.5, 0.25], strict=True)))
    assert load_in_coremltools(package).functions["main"].find_ops(op_type="classify")


def test_the_signature_stands_in_for_a_missing_description(folder):
    signature = load(folder).function().signature
    assert signature.inputs == (Feature("x", "tensor", DType.FP32, (1, 3)),)
    assert signature.outputs == (Feature("scores", "tensor", DType.FP32, (1, 3)),)


def test_an_image_input_from_the_json(folder):
    image = {"name": "x", "type": "Image", "width": "6", "height": "4", "colorspace": "BGR"}
    entry = {"inputSchema": [image | {"sizeRange": "[[6, -1], [2, 4]]"}], "author": "Zoë"}
    (folder / "metadata.json").write_text(json.dumps([entry]))
    (feature,) = load(folder).function().signature.inputs
    assert (feature.kind, feature.color_space, feature.shape) == ("image", "BGR", (1, 3, 4, 6))
    assert feature.shape_range[2:] == ((2, 4), (6, None))
    assert load(folder).metadata == {"author": "Zoë"}


def test_damaged_descriptions(folder):
    (folder / "metadata.json").write_text('[{"inputSchema": [{"name": "x", "type": "Array"}]}]')
    with pytest.raises(ModelError, match=r"metadata\.json .* unknown feature type 'Array'"):
        load(folder)
    write_binary(folder, ["a", "b", "c"])
    (folder / "coremldata.bin").write_bytes((folder / "coremldata.bin").read_bytes()[:-3])
    with pytest.raises(ModelError, match=r"coremldata\.bin is truncated"):
        load(folder)


def test_the_parameters_that_the_compiler_adds_to_resample_are_dropped(folder):
    (folder / "model.mil").write_text(
        CLASSIFIER.replace("softmax(", 'resample(coordinates_format = string("xy"), ')
    )
    assert set(load(folder).function().ops[0].inputs) == {"axis", "x"}


def test_all_three_sources_agree_on_a_real_model(corpus, tmp_path):
    source = corpus / "models/christopherkarani__Wax__minilm/all-MiniLM-L6-v2.mlmodelc"
    (copy := tmp_path / "copy.mlmodelc").mkdir()
    expected = load(source).function().signature.inputs
    assert len(expected[0].enumerated_shapes) == 30
    for name in ("model.mil", "metadata.json"):
        shutil.copyfile(source / name, copy / name)
        assert set(load(copy).function().signature.inputs) == set(expected)

"""The bridge sends only what is in its table, which must hold only what Apple's classes have."""

import json
import re
from pathlib import Path

import pytest

from anescope.apple.probe.objc import method_types
from anescope.apple.probe.selectors import FOUNDATION, PRIVATE, TYPES

PUBLISHED_ENCODINGS = {
    "modelWithMILText:weights:optionsPlist:": "@40@0:8@16@24@32",
    "compileWithQoS:options:error:": "B36@0:8I16@20^@28",
    "evaluateWithQoS:options:request:error:": "B44@0:8I16@20@28^@36",
    "unloadWithQoS:error:": "B28@0:8I16^@20",
    "objectWithIOSurface:": "@24@0:8^{__IOSurface=}16",
    "objectWithIOSurface:statType:": "@32@0:8@16q24",
    "evaluateWithModel:options:request:qos:error:": "B52@0:8@16@24@32I40^@44",
    "dataWithBytes:length:": "@32@0:8r^v16Q24",
    "UTF8String": "r*16@0:8",
}


def test_every_private_selector_is_in_the_real_class_dump(corpus):
    dump = corpus / "recordings" / "class-dump" / "AppleNeuralEngine.dsc.classdump.txt"
    real = set(re.findall(r"^([+-])\[(\w+) ([\w:]+)\];", dump.read_text("utf-8"), re.MULTILINE))

    ours = {(name[0], owner, name[1:]) for owner, names in PRIVATE.items() for name in names}

    assert len(ours) > 30
    assert ours - real == set()


def test_every_foundation_selector_has_the_types_of_apples_sdk():
    declared = json.loads(Path(__file__).with_name("sdk_methods.json").read_text("utf-8"))
    pyobjc_spelling = {"?": "@", "Z": "B", "^c": "*"}

    assert {
        f"{owner} {name}": types.split()
        for owner, methods in FOUNDATION.items()
        for name, types in methods.items()
    } == {
        method: [pyobjc_spelling.get(type, type) for type in types.split()]
        for method, types in declared.items()
    }


@pytest.mark.parametrize(("selector", "encoding"), PUBLISHED_ENCODINGS.items())
def test_published_encodings_pass_the_check(selector, encoding):
    assert method_types(encoding) == TYPES[selector]


def test_a_wider_argument_does_not():
    assert method_types("B40@0:8Q16@24^@32") != TYPES["compileWithQoS:options:error:"]

"""Regenerate sdk_methods.json: how Apple's SDK declares the Foundation methods that we send.

    python tests/apple/probe/sdk_methods.py metadata/raw.Foundation/arm64-27.fwinfo

The file is in the source distribution of pyobjc-framework-Cocoa (13.1, MIT licence).
"""

import json
import sys
from pathlib import Path

from anescope.apple.probe.selectors import FOUNDATION

# NSObject's basic methods are declared in libobjc's headers, which the metadata leaves out.
# Foundation's other root class, and its subclasses, declare the same ones.
DECLARED_BY = {"+alloc": "NSProxy", "-init": "NSString", "-description": "NSString"}


def declarations(fwinfo):
    lines = fwinfo.read_text("utf-8").splitlines()
    sdk = json.loads("".join(line for line in lines if not line.startswith("//")))
    for owner, names in FOUNDATION.items():
        for name in names:
            declarer = DECLARED_BY.get(name, owner)
            for method in sdk["definitions"]["classes"][declarer]["methods"]:
                if "-+"[method["class_method"]] + method["selector"] == name:
                    types = [part["typestr"] for part in (method["retval"], *method["args"])]
                    yield f"{owner} {name}", " ".join(types)


if __name__ == "__main__":
    found = json.dumps(dict(declarations(Path(sys.argv[1]))), indent=2)
    Path(__file__).with_suffix(".json").write_text(found + "\n", "utf-8")

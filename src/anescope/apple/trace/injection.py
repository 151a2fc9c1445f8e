"""What makes a script emit signposts without being changed: a library and a start-up hook."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from anescope.apple import host
from anescope.apple.child import run_program
from anescope.apple.trace import signposts
from anescope.files import creating

_SOURCE = Path(__file__).with_name("signpost.c")

# Python imports only the first `sitecustomize`, and Homebrew's own is what finds its packages.
_SITECUSTOMIZE = """\
import os, sys
import _anescope_signposts

_anescope_signposts.install()
for _name in ("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"):
    os.environ.pop(_name, None)  # they would mislead any other Python that this one starts
sys.path.remove(os.path.dirname(__file__))
_ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
"""


def library_path() -> Path:
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    return host.cache_folder("signposts") / f"signpost-{digest}.dylib"


def build_library() -> Path:
    """Compile signpost.c once. The compiler comes with Instruments."""
    library = library_path()
    if not library.exists():
        with creating(library, force=True) as draft:
            # Both architectures, since the traced Python may run under Rosetta.
            flags = ["-dynamiclib", "-arch", "arm64", "-arch", "x86_64", "-O2"]
            run_program(["xcrun", "clang", *flags, "-o", draft, _SOURCE], timeout_s=120, check=True)
    return library


def inject(scratch: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Write the hook into `scratch`, and return the variables that switch it on."""
    library = build_library()
    shutil.copyfile(signposts.__file__, scratch / "_anescope_signposts.py")
    (scratch / "sitecustomize.py").write_text(_SITECUSTOMIZE, encoding="utf-8")
    search_path = filter(None, [str(scratch), environment.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(search_path), signposts.LIBRARY_VARIABLE: str(library)}

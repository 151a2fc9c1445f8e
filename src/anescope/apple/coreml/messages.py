"""Finds the compiler's complaint among everything that Core ML prints."""

from __future__ import annotations

import re

# From apple/coremltools issue 2247 and john-rocky/CoreML-Models issue 25.
_ENGINE_FAILURE = re.compile(
    r"MILCompilerForANE error.*|ANECF error: *\S.*|ANECCompile\(.*FAILED.*"
)
_OTHER_FAILURE = re.compile(
    r"(?:E5RT|Error plan build|libc\+\+abi|\*\*\* Terminating|failed assertion|Fatal Python).*"
)
_DETAIL = re.compile(r"err=\(\s*([^)]*?)\s*\)")
_PATH = re.compile(r"(?:file://)?(?:/[^\s/()]+){2,}/?")


def engine_failure(output: str) -> str | None:
    """Why the model did not compile for the Neural Engine, which Core ML survives in silence."""
    detail = _DETAIL.search(output)
    reason = " ".join(detail[1].split()) if detail else ""
    if not (match := _ENGINE_FAILURE.search(_DETAIL.sub("", output))):
        return None
    message = _PATH.sub("...", match[0]).rstrip(" .:\r")
    return f"{message} ({reason})" if reason else message


def complaint(output: str) -> str | None:
    """The line that best explains a failure."""
    other = _OTHER_FAILURE.search(output)
    return engine_failure(output) or (other[0].rstrip(" .\r") if other else None)

"""Predictions saved on hardware, to be analysed on any machine.

A recording is an `.npz`: a JSON manifest, and each distinct array once, under a digest of itself.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from anescope.apple.coreml.capture import Capture, Hardware, Setup
from anescope.errors import InputError, listed
from anescope.files import StrPath
from anescope.formats.inputs import read_arrays, write_arrays
from anescope.graph import Constant, Function, TensorType
from anescope.interpreter.values import Array, Value, held
from anescope.version import __version__

FORMAT, FORMAT_VERSION = "anescope recording", 1

_MANIFEST = "manifest"
_TENSOR_FIELDS = ("inputs", "values", "state", "final_state")


class Recording(Hardware):
    """A runner that answers only what the hardware was asked."""

    def __init__(self, function: Function, setup: Setup, captures: Sequence[Capture]) -> None:
        self._function, self._setup, self._captures = function, setup, tuple(captures)

    @property
    def setup(self) -> Setup:
        return self._setup

    @property
    def calls(self) -> tuple[Capture, ...]:
        """The predictions by the model itself, in the order in which they were made."""
        return tuple(capture for capture in self._captures if not capture.taps)

    def capture(
        self, inputs: Mapping[str, Array], state: Mapping[str, Array], sample: str | None = None
    ) -> Capture:
        for call in self.calls:
            if _answers(call, inputs, state):
                return call
        raise InputError("The recording holds no prediction with these inputs and this state.")

    def tapped(self, call: Capture, taps: Collection[str] | None = None) -> Iterator[Capture]:
        batches = [c for c in self._captures if c.taps and _answers(c, call.inputs, call.state)]
        held_names = {name for batch in batches for name in batch.taps}
        if absent := [name for name in taps or () if name not in held_names]:
            raise InputError(f"The recording does not hold {listed(absent[:4], 'or')}.")
        return (batch for batch in batches if taps is None or set(taps) & set(batch.taps))

    def save(self, path: StrPath, *, force: bool = False) -> None:
        arrays: dict[str, Array] = {}
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "anescope": __version__,
            "function": self._function.name,
            "fingerprint": fingerprint(self._function),
            "setup": asdict(self._setup),
            "captures": [_packed(capture, arrays) for capture in self._captures],
        }
        encoded = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        write_arrays(path, {_MANIFEST: encoded, **arrays}, force=force)


def read_recording(path: StrPath, function: Function) -> Recording:
    """What `--save` wrote, unless it was made with another function or other weights."""
    path = Path(path)
    arrays = read_arrays(path)
    try:
        manifest = json.loads(arrays[_MANIFEST].tobytes())
        known = manifest["format"] == FORMAT
    except (LookupError, ValueError, TypeError):
        known = False
    if not known:
        raise InputError(f"{path} is not a recording; `--on coreml --save FILE` makes one.")
    try:
        _require_match(path, manifest, function)
        setup = Setup(**{**manifest["setup"], "notes": tuple(manifest["setup"]["notes"])})
        captures = [_unpacked(packed, arrays) for packed in manifest["captures"]]
        if not captures or captures[0].taps:
            raise ValueError("it does not start with a prediction")
        return Recording(function, setup, captures)
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The recording {path} is damaged ({error!r}).") from error


def fingerprint(function: Function) -> dict[str, str]:
    """Digests that survive compiling, which renames and reorders, and drops `classify`."""
    counts = Counter(op.type for op in function.ops if op.type not in ("const", "classify"))
    sums = {zlib.crc32(np.ascontiguousarray(c.read()).tobytes()) for c in _weights(function)}
    parts = {"ops": sorted(counts.items()), "weights": sorted(sums)}
    return {name: hashlib.sha256(repr(p).encode()).hexdigest()[:16] for name, p in parts.items()}


def _weights(function: Function) -> Iterator[Constant]:
    """Every constant but the labels and the integers, most of which only configure an op."""
    for op in function.ops:
        inline = (
            a for arguments in op.inputs.values() for a in arguments if not isinstance(a, str)
        )
        for constant in (*op.attributes.values(), *inline):
            type = constant.type
            if isinstance(type, TensorType) and (type.dtype.is_float or 0 < type.dtype.bits <= 8):
                yield constant


def _require_match(path: Path, manifest: Mapping[str, Any], function: Function) -> None:
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} was saved by a newer anescope ({manifest['anescope']}); upgrade to read it."
        )
    if (name := manifest["function"]) != function.name:
        raise InputError(f"{path} is a recording of function {name!r}, not {function.name!r}.")
    for part, digest in fingerprint(function).items():
        if manifest["fingerprint"][part] != digest:
            raise InputError(f"{path} is a recording of another model: its {part} differ.")


def _answers(capture: Capture, inputs: Mapping[str, Array], state: Mapping[str, Array]) -> bool:
    def same(ours: Array, theirs: Array | None) -> bool:
        if theirs is None:
            return False
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")

    return all(same(value, inputs.get(name)) for name, value in capture.inputs.items()) and all(
        same(value, state[name]) if name in state else not value.any()
        for name, value in capture.state.items()
    )


def _packed(capture: Capture, arrays: dict[str, Array]) -> dict[str, Any]:
    def keep(value: Value) -> Any:
        if isinstance(value, Mapping):
            return {"labels": list(value), "scores": keep(np.array(list(value.values())))}
        array = _compact(np.asarray(value))
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        arrays[key := digest.hexdigest()[:24]] = array
        return key

    tensors = {
        field: {name: keep(value) for name, value in getattr(capture, field).items()}
        for field in _TENSOR_FIELDS
    }
    return {"sample": capture.sample, "taps": capture.taps, "moved": capture.moved, **tensors}


def _compact(array: Array) -> Array:
    """Most of what hardware gives is fp16 that was widened, and takes half the space as fp16."""
    if array.dtype != np.float32:
        return array
    with np.errstate(all="ignore"):
        narrow = array.astype(np.float16)
    return narrow if np.array_equal(narrow, array, equal_nan=True) else array


def _unpacked(packed: Mapping[str, Any], arrays: Mapping[str, Array]) -> Capture:
    def fetch(entry: Any) -> Value:
        if isinstance(entry, str):
            return held(arrays[entry])
        return dict(zip(entry["labels"], arrays[entry["scores"]].tolist(), strict=True))

    tensors = {
        field: {name: fetch(entry) for name, entry in packed[field].items()}
        for field in _TENSOR_FIELDS
    }
    return Capture(packed["sample"], taps=tuple(packed["taps"]), moved=packed["moved"], **tensors)

"""The layout of an `.mlpackage`: a manifest, and the items that it lists under `Data/`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anescope.errors import ModelError
from anescope.formats.damage import confined, read_json
from anescope.formats.schema import Message

MANIFEST = "Manifest.json"
SPEC_PATH = "Data/com.apple.CoreML/model.mlmodel"

_FORMAT_MAJOR = "1"
_OVERLAY_FIELDS = {
    "MLModelDescriptionKey": "shortDescription",
    "MLModelAuthorKey": "author",
    "MLModelLicenseKey": "license",
    "MLModelVersionStringKey": "versionString",
}


@dataclass(frozen=True)
class Manifest:
    spec: Path
    metadata: Path | None
    """Xcode saves edits to a model's metadata here, and leaves the spec as it was."""


def read_manifest(package: Path) -> Manifest:
    file = package / MANIFEST
    match read_json(file):
        case {"fileFormatVersion": str(version)} if version.split(".")[0] != _FORMAT_MAJOR:
            raise ModelError(f"{file} has format version {version}; anescope reads version 1.")
        case {"rootModelIdentifier": str(root), "itemInfoEntries": dict(entries)}:
            paths = {key: _item_path(file, key, entry) for key, entry in entries.items()}
        case _:
            raise ModelError(f"{file} lacks its rootModelIdentifier or its itemInfoEntries.")
    if root not in paths:
        raise ModelError(f"{file} names the root model {root!r}, but does not list it.")
    overlays = (path for path in paths.values() if path.name == "Metadata.json" and path.exists())
    return Manifest(paths[root], next(overlays, None))


def _item_path(file: Path, key: str, entry: Any) -> Path:
    match entry:
        case {"path": str(path)}:
            return confined(file.parent / "Data", path, file)
    raise ModelError(f"{file} gives no path for its item {key!r}.")


def apply_metadata(file: Path, metadata: Message) -> None:
    """Lay Xcode's edits over a `Metadata` message."""
    overlay = read_json(file)
    try:
        for key, field in _OVERLAY_FIELDS.items():
            setattr(metadata, field, overlay.get(key, getattr(metadata, field)))
        metadata.userDefined.update(overlay.get("MLModelCreatorDefinedKey", {}))
    except (AttributeError, TypeError, ValueError):
        raise ModelError(f"{file} is not a table of metadata strings.") from None


def write_manifest(package: Path) -> None:
    # Identifiers need only differ within the package. Fixed ones make the output reproducible.
    spec, weights = (f"A4E5C09E-0000-4000-8000-00000000000{index}" for index in (1, 2))
    items = {spec: ("model.mlmodel", "Specification"), weights: ("weights", "Weights")}
    entries = {
        key: {
            "author": "com.apple.CoreML",
            "description": f"CoreML Model {role}",
            "name": name,
            "path": f"com.apple.CoreML/{name}",
        }
        for key, (name, role) in items.items()
        if (package / SPEC_PATH).with_name(name).exists()
    }
    content = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": entries,
        "rootModelIdentifier": spec,
    }
    (package / MANIFEST).write_text(json.dumps(content, indent=4) + "\n", encoding="utf-8")

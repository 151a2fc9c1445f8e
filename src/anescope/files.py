"""Writing that leaves either the whole result or nothing, and overwrites only on request."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from anescope.errors import InputError

StrPath = str | os.PathLike[str]

_SCRATCH = ".anescope-"
_spared: ContextVar[tuple[Path, ...]] = ContextVar("spared", default=())


@contextmanager
def sparing(sources: Iterable[Path]) -> Iterator[None]:
    """Inside the block, nothing is written over or into these paths, even with `force`."""
    token = _spared.set(tuple(sources))
    try:
        yield
    finally:
        _spared.reset(token)


def require_writable(path: StrPath, *, force: bool) -> Path:
    """Refuse a destination now, before the work that would fill it."""
    path = Path(path)
    for source in _spared.get():
        if _holds(path, source) or _holds(source, path):
            raise InputError(
                f"Writing {path} would change {source}, which this command reads; "
                "choose another path."
            )
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"Cannot write {path}: it is a device or a pipe, not a file.")
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} already exists; pass --force to overwrite it.")
    if path.is_dir() and Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"Cannot replace {path}: it holds the current folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    return path


@contextmanager
def creating(path: StrPath, *, force: bool = False) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, and move it to `path` once it is complete."""
    path = require_writable(path, force=force)
    try:
        scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=path.parent))
        try:
            draft = scratch / path.name
            yield draft
            _replace(draft, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        # The path may itself be a draft, which the user knows by the name that it will have.
        known = Path(*(part for part in path.parts if not part.startswith(_SCRATCH)))
        raise InputError(f"Cannot write {known}: {error.strerror or error}.") from error


def write_text(path: StrPath, text: str, *, force: bool = False) -> None:
    with creating(path, force=force) as draft:
        draft.write_text(text, encoding="utf-8")


def _holds(outer: Path, inner: Path) -> bool:
    """By identity rather than spelling, since links and letter case can hide that it is so."""
    if not outer.exists():
        return False
    folder = Path(os.path.realpath(inner.parent))
    return any(path.exists() and path.samefile(outer) for path in (inner, folder, *folder.parents))


def _replace(draft: Path, path: Path) -> None:
    if not path.is_dir():
        if draft.is_dir() and os.path.lexists(path):
            raise InputError(f"Cannot replace the file {path} with a folder.")
        draft.replace(path)
        return
    if not draft.is_dir():
        raise InputError(f"Cannot replace the folder {path} with a file.")
    # A folder cannot be renamed over another, so the old one steps aside and can step back.
    previous = draft.with_name(f"{draft.name}.previous")
    try:
        path.rename(previous)
        draft.rename(path)
    finally:
        if not os.path.lexists(path):
            previous.rename(path)

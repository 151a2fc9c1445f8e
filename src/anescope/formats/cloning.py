"""Copying a weight file, which takes longer than everything else in writing a large model."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

_FICLONE = 0x40049409
_STEP_BYTES = 128 << 20


def clone(source: Path, target: Path, cancelled: Callable[[], bool] = lambda: False) -> None:
    """Share the blocks where the file system can (APFS, Btrfs, XFS), and copy them elsewhere.

    A hard link would not do: appending to the copy would change the user's file.
    """
    if sys.platform == "darwin":
        import ctypes

        if ctypes.CDLL(None).clonefile(bytes(source), bytes(target), 0) == 0:
            target.chmod(0o644)
            return
    else:
        import fcntl

        with source.open("rb") as original, target.open("wb") as copy:
            with contextlib.suppress(OSError):
                fcntl.ioctl(copy, _FICLONE, original.fileno())
                return
            with contextlib.suppress(OSError):
                # Reserving the space first makes the copy a fifth faster on ext4.
                os.posix_fallocate(copy.fileno(), 0, source.stat().st_size)
                while not cancelled() and os.sendfile(
                    copy.fileno(), original.fileno(), None, _STEP_BYTES
                ):
                    pass
                return
    shutil.copyfile(source, target)


class HeadStart(contextlib.ExitStack):
    """Clones a file in the background, before it is certain that the clone will be wanted.

    Any failure is left for the ordinary copy to meet and report.
    """

    def __init__(self, source: Path, folder: Path) -> None:
        super().__init__()
        self._source, self._folder = source, folder
        self._cancel = threading.Event()
        self._thread: threading.Thread | None = None
        self._finished: Path | None = None

    def __enter__(self) -> HeadStart:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._source.is_file():
                scratch = tempfile.TemporaryDirectory(prefix=".anescope-", dir=self._folder)
                target = Path(stack.enter_context(scratch), self._source.name)
                self._thread = threading.Thread(target=self._copy, args=(target,))
                self._thread.start()
                stack.callback(self._thread.join)
                stack.callback(self._cancel.set)
                self.push(stack.pop_all())
        return self

    def _copy(self, target: Path) -> None:
        with contextlib.suppress(OSError):
            clone(self._source, target, self._cancel.is_set)
            self._finished = target

    def deliver(self, source: Path, target: Path) -> bool:
        """Move the clone to `target`, if it is one of `source`."""
        if not (self._thread and source.samefile(self._source)):
            return False
        self._thread.join()
        finished, self._finished = self._finished, None
        return bool(finished and finished.replace(target))

"""A small ctypes bridge to the Objective-C runtime, for use in a child process only.

It needs no compiler and no metadata for private selectors, and it runs on GNU's runtime too.
Nothing is ever released: the child is short-lived.
"""

from __future__ import annotations

import ctypes
import functools
import queue
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_uint, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from anescope.apple.probe.selectors import TYPES
from anescope.errors import AnescopeError, UnavailableError

T = TypeVar("T")
Id = c_void_p
"""An object. It is wrapped so that it cannot be mistaken for a number; nil is None."""

_C_TYPES: dict[str, Any] = {
    "v": None,
    "B": ctypes.c_bool,
    "i": ctypes.c_int32,
    "I": ctypes.c_uint32,
    "q": ctypes.c_int64,
    "Q": ctypes.c_uint64,
    "*": c_char_p,
}
_ENCODED_TYPE = re.compile(r"[rnNoORV]*(\^*)r?(\{.*?\}|@\?|\D)\d*")


class ObjCError(AnescopeError):
    """A class or method is missing or has changed, or it raised or reported an error."""


@dataclass(frozen=True)
class Libraries:
    objc: str = "/usr/lib/libobjc.A.dylib"
    foundation: str = "/System/Library/Frameworks/Foundation.framework/Foundation"
    iosurface: str = "/System/Library/Frameworks/IOSurface.framework/IOSurface"
    engine: str = "/System/Library/PrivateFrameworks/AppleNeuralEngine.framework/AppleNeuralEngine"


def method_types(encoding: str) -> tuple[str, ...]:
    """`B28@0:8I16^@20` as `("B", "I", "^@")`: no offsets, qualifiers, receiver or selector."""
    opaque = re.sub(r"=[^{}]*\}", "=}", encoding)  # a struct's name says enough about a pointer
    types = [pointers + type for pointers, type in _ENCODED_TYPE.findall(opaque)]
    # BOOL is `B` on Apple silicon, `c` on Intel and `C` in GNUstep: one byte on each.
    types = ["B" if type in ("c", "C") else type for type in types]
    return (*types[:1], *types[3:])


def c_function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    return CFUNCTYPE(result, *arguments)((name, library))


class Runtime:
    def __init__(self, libraries: Libraries) -> None:
        try:
            # No check that they exist: system libraries live in the shared cache, not in files.
            self._objc, self.foundation, self.iosurface, _ = map(
                ctypes.CDLL,
                (libraries.objc, libraries.foundation, libraries.iosurface, libraries.engine),
            )
        except OSError as error:
            raise UnavailableError(f"Cannot load the Neural Engine's framework: {error}.") from None
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] | None = None
        self._current: Future[Any] = Future()
        self._on_uncaught = CFUNCTYPE(None, c_void_p)(self._uncaught)
        c_function(self.foundation, "NSSetUncaughtExceptionHandler", None, c_void_p)(
            self._on_uncaught
        )

    def find_class(self, name: str) -> Id | None:
        return _id(self._call("objc_lookUpClass", c_void_p, name.encode(errors="replace")))

    def send(self, receiver: Id | str | None, selector: str, *arguments: Any) -> Any:
        """Send a message, to an object or to a class by name. To nil, it gives None."""
        if receiver is None:
            return None
        result = self.guarded(lambda: self.bind(receiver, selector, *arguments)())
        return _id(result) if TYPES[selector][0] == "@" else result

    def attempt(self, receiver: Id, selector: str, *arguments: Any) -> None:
        """Send a message whose last argument is an `NSError **`, and raise what it reports."""
        self.guarded(lambda: self.bind_attempt(receiver, selector, *arguments)())

    def bind(self, receiver: Id | str, selector: str, *arguments: Any) -> Callable[[], Any]:
        """A message, checked and ready to send at little cost. For use inside `guarded`."""
        target = self.find_class(receiver) if isinstance(receiver, str) else receiver
        if target is None:
            raise ObjCError(f"This system has no class {receiver}.")
        name = c_void_p(self._call("sel_registerName", c_void_p, selector.encode()))
        result, *parameters = self._checked_types(target, name, selector)
        prototype = CFUNCTYPE(
            *(_C_TYPES.get(type, c_void_p) for type in (result, "@", ":", *parameters))
        )
        values = [
            self.wrap(argument) if type == "@" else argument
            for type, argument in zip(parameters, arguments, strict=True)
        ]
        if hasattr(self._objc, "objc_msgSend"):
            method = prototype(("objc_msgSend", self._objc))
        else:
            method = prototype(self._call("objc_msg_lookup", c_void_p, target, name))
        return functools.partial(method, target, name, *values)

    def bind_attempt(self, receiver: Id, selector: str, *arguments: Any) -> Callable[[], None]:
        error = c_void_p()
        message = self.bind(receiver, selector, *arguments, byref(error))

        def send() -> None:
            if not message():
                reason = self.text(error) if error else "it gave no reason"
                raise ObjCError(f"{selector} failed: {reason.rstrip('.')}.")

        return send

    def wrap(self, value: Any) -> Id | None:
        """A Python value as its counterpart in Foundation."""
        match value:
            case bool():
                return self.send("NSNumber", "numberWithBool:", value)
            case int():
                return self.send("NSNumber", "numberWithLongLong:", value)
            case str():
                return self.send("NSString", "stringWithUTF8String:", value.encode())
            case bytes():
                return self.send("NSData", "dataWithBytes:length:", value, len(value))
            case Path():
                return self.send("NSURL", "fileURLWithPath:", str(value))
            case list():
                array = self.send("NSMutableArray", "array")
                for item in value:
                    self.send(array, "addObject:", item)
                return array
            case dict():
                dictionary = self.send("NSMutableDictionary", "dictionary")
                for key, item in value.items():
                    self.send(dictionary, "setObject:forKey:", item, key)
                return dictionary
        return value

    def unwrap(self, value: Id | None) -> bytes | int | str | None:
        """Data as bytes, a whole number as an int, and anything else as its description."""
        if value is None:
            return None
        if self._is_a(value, "NSData"):
            length = self.send(value, "length")
            return ctypes.string_at(self.send(value, "bytes"), length) if length else b""
        text = self.text(value)
        return int(text) if self._is_a(value, "NSNumber") and re.fullmatch(r"-?\d+", text) else text

    def text(self, value: Id | None) -> str:
        encoded = self.send(self.send(value, "description"), "UTF8String")
        return (encoded or b"").decode(errors="replace")

    def temporary_folder(self) -> Path:
        locate = c_function(self.foundation, "NSTemporaryDirectory", c_void_p)
        return Path(self.text(_id(self.guarded(locate))))

    def methods(self, cls: Id) -> Iterator[tuple[str, str]]:
        """Names and encodings. Class methods are those of `class_of(cls)`."""
        for method in self._copied_list("class_copyMethodList", cls):
            name = c_void_p(self._call("method_getName", c_void_p, method))
            yield self._string("sel_getName", name), self._string("method_getTypeEncoding", method)

    def properties(self, cls: Id) -> Iterator[tuple[str, str]]:
        for item in self._copied_list("class_copyPropertyList", cls):
            yield (
                self._string("property_getName", item),
                self._string("property_getAttributes", item),
            )

    def class_of(self, value: Id) -> Id:
        if hasattr(self._objc, "object_getClass"):
            return Id(self._call("object_getClass", c_void_p, value))
        return Id(ctypes.cast(value, POINTER(c_void_p))[0])  # GNU's is inline: the first word

    def guarded(self, job: Callable[[], T]) -> T:
        """Run `job` where an Objective-C exception becomes an ObjCError.

        ctypes cannot catch one, and the runtime ends the process as soon as the handler for
        uncaught exceptions returns. So messages are sent on a thread of their own, the handler
        reports from there and never returns, and a new thread takes over.
        """
        if isinstance(threading.current_thread(), _Messenger):
            return job()
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            _Messenger(target=self._serve, args=(self._jobs,), daemon=True).start()
        outcome: Future[T] = Future()
        self._current = outcome
        self._jobs.put((job, outcome))
        return outcome.result()

    def _serve(self, jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]) -> None:
        has_pool = False
        while True:
            job, outcome = jobs.get()
            try:
                has_pool = has_pool or self.send(self.send("NSAutoreleasePool", "alloc"), "init")
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

    def _uncaught(self, exception: int) -> None:
        if not isinstance(threading.current_thread(), _Messenger):
            return  # one of the framework's threads, which nothing can replace
        name, reason = (self.text(self.send(Id(exception), part)) for part in ("name", "reason"))
        self._jobs = None
        self._current.set_exception(ObjCError(f"{name}: {reason.rstrip('.')}."))
        threading.Event().wait()

    def _checked_types(self, target: Id, name: c_void_p, selector: str) -> tuple[str, ...]:
        cls = self.class_of(target)
        owner = self._string("class_getName", cls)
        method = self._call("class_getInstanceMethod", c_void_p, cls, name)
        if not method:
            raise ObjCError(f"{owner} has no {selector} on this system.")
        encoding = self._string("method_getTypeEncoding", c_void_p(method))
        if method_types(encoding) != TYPES[selector]:
            raise ObjCError(
                f"{selector} of {owner} has the encoding {encoding}, not the expected types "
                f"{' '.join(TYPES[selector])}, so it was not called."
            )
        return TYPES[selector]

    def _is_a(self, value: Id, class_name: str) -> bool:
        cls: Id | None = self.class_of(value)
        while cls is not None and self._string("class_getName", cls) != class_name:
            cls = _id(self._call("class_getSuperclass", c_void_p, cls))
        return cls is not None

    def _copied_list(self, function: str, cls: Id) -> list[c_void_p]:
        length = c_uint()
        items = self._call(function, POINTER(c_void_p), cls, byref(length))
        copy = [c_void_p(item) for item in items[: length.value]] if items else []
        c_function(ctypes.CDLL(None), "free", None, c_void_p)(items)
        return copy

    def _string(self, function: str, argument: c_void_p) -> str:
        return (self._call(function, c_char_p, argument) or b"").decode(errors="replace")

    def _call(self, function: str, result: Any, *pointers: Any) -> Any:
        return c_function(self._objc, function, result, *[c_void_p] * len(pointers))(*pointers)


class _Messenger(threading.Thread):
    """The thread on which messages are sent. It never ends, so its autorelease pool stays."""


@functools.cache
def load_runtime(libraries: Libraries) -> Runtime:
    return Runtime(libraries)


def _id(address: int | None) -> Id | None:
    return Id(address) if address else None

"""ONNX Runtime's exception classes, and how Lissom's errors become them.

What this package raises is of two classes at once: the one that ONNX Runtime would raise, and the
`lissom.Error` that the rest of Lissom would. So a handler written for either library catches it.
"""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from lissom import errors
from lissom.errors import Error


class StatusError(Error):
    """Programs search the message for the status, so it starts as ONNX Runtime's does."""

    status: ClassVar[str]


class Fail(StatusError):
    status = "1 : FAIL"


class InvalidArgument(StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(StatusError):
    status = "3 : NO_SUCHFILE"


class NoModel(StatusError):
    status = "4 : NO_MODEL"


class EngineError(StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(StatusError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(StatusError):
    status = "8 : MODEL_LOADED"


class NotImplemented(StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(StatusError):
    status = "11 : EP_FAIL"


class ModelLoadCanceled(StatusError):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(StatusError):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(StatusError):
    status = "14 : NOT_FOUND"


class DeviceReset(StatusError):
    status = "15 : DEVICE_RESET"


# For some faults, ONNX Runtime's class depends on the operator. Those get every likely class.
_STATUSES: dict[type[Error], tuple[type[Exception], ...]] = {
    errors.InputError: (InvalidArgument,),
    errors.UnsupportedError: (NotImplemented, InvalidGraph, Fail),
    errors.CompileError: (Fail, InvalidGraph),
    errors.LoadError: (Fail,),
    errors.CancelledError: (Fail,),
    errors.MemoryLimitError: (Fail, RuntimeException),
    errors.ExecutionError: (Fail, InvalidArgument, RuntimeException),
    Error: (Fail,),
}


def failure(
    theirs: type[Exception] | tuple[type[Exception], ...], message: str, ours: type[Error] = Error
) -> Error:
    """An error of ONNX Runtime's classes `theirs`, which may be built-in ones, and of `ours`."""
    classes = (*theirs, ours) if isinstance(theirs, tuple) else (theirs, ours)
    if issubclass(classes[0], StatusError):
        message = f"[ONNXRuntimeError] : {classes[0].status} : {message}"
    return _instance(classes, message)


def unsupported(message: str) -> Error:
    """The refusal of something that ONNX Runtime can do."""
    return translated(errors.UnsupportedError(message))


def translated(error: Error) -> Error:
    """`error`, as also what ONNX Runtime raises for such a fault."""
    if hasattr(error, "_combines"):
        return error
    ours = next(kind for kind in type(error).__mro__ if kind in _STATUSES)
    return failure(_STATUSES[ours], str(error), ours).with_traceback(error.__traceback__)


def _instance(classes: tuple[type[Exception], ...], message: str) -> Error:
    return _combined(classes)(message)  # type: ignore[arg-type]  # classes can be hashed


@functools.cache
def _combined(classes: tuple[type[Exception], ...]) -> type[Error]:
    def reduce(self: Error) -> tuple[Any, ...]:
        return _instance, (classes, str(self))  # pickle cannot find this class by its name

    members = {"__module__": __name__, "__reduce__": reduce, "_combines": classes}
    return type(classes[0].__name__, classes, members)

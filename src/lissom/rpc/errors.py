"""The failures of a connection. A failed remote call raises the same error as a local one."""

import importlib.util
from typing import Any

from lissom import errors
from lissom.forks import OwningProcess


class RemoteError(errors.Error):
    """A device or a pool cannot be reached, refuses a request, or has gone."""


class SessionCrashError(RemoteError):
    """The session's process died, as when a kernel crashes. The server stays usable."""


class SessionTimeError(RemoteError):
    """The session passed its time limit. The server stays usable."""


class StatusError(Exception):
    """A gRPC call's failure. Its arguments are the name of a status code, and the details."""


_BY_NAME: dict[str, type[errors.Error]] = {
    cls.__name__: cls
    for cls in (*vars(errors).values(), RemoteError)
    if isinstance(cls, type) and issubclass(cls, errors.Error)
}


def describe(error: Exception) -> dict[str, str]:
    known = (cls.__name__ for cls in type(error).__mro__ if cls in _BY_NAME.values())
    if name := next(known, None):
        return {"error": name, "message": str(error)}
    return {"error": "RemoteError", "message": f"on the device: {type(error).__name__}: {error}"}


def rebuild(name: str, message: str) -> errors.Error:
    return _BY_NAME.get(name, RemoteError)(message)


def require_owner(owner: OwningProcess, subject: str) -> None:
    if not owner.is_current:
        raise RemoteError(
            f"{subject} belongs to the process that this one was forked from: open a new one here"
        )


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(module, extra) from error


def require_extra(module: str, extra: str) -> None:
    """Raises as `import_extra` does, without importing the module."""
    if importlib.util.find_spec(module) is None:
        raise _missing(module, extra)


def _missing(module: str, extra: str) -> errors.Error:
    return errors.Error(
        f"this needs the package {module!r}: install Lissom with its extra {extra!r}"
    )

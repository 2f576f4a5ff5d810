"""What the commands that run a model share: their options, the device and the loaded model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from lissom.cli import options, terminal
from lissom.cli.arrays import InputRequest
from lissom.cli.model import ModelArgument
from lissom.device_session import AnyProfiler, AnyVirtualMachine, DeviceSession
from lissom.runtime.device import parse_device
from lissom.runtime.executable import Executable
from lissom.runtime.signature import signature


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    function: options.Function = "main"
    constants: options.Constants = None
    archive: Annotated[
        Path | None, Option("--inputs", metavar="FILE.npz", help="Inputs, by name.")
    ] = None
    singles: options.InputFiles = None
    dims: Annotated[
        list[str] | None,
        Option("--dim", metavar="NAME=SIZE", help="The size of a dimension in made-up inputs."),
    ] = None
    threads: options.Threads = None
    compiling: options.CompileFlags
    device: options.Device = None
    where: options.RemoteFlags

    def model(self, location: str, *, fuse: bool = True) -> ModelArgument:
        return ModelArgument(location, self.compiling, self.constants, fuse, self.threads)

    def inputs(self) -> InputRequest:
        return InputRequest.read(self.archive, self.singles, self.dims)


@contextmanager
def open_session(where: options.RemoteFlags, device: str | None = None) -> Iterator[DeviceSession]:
    """Holds the device until the `with` statement ends."""
    with DeviceSession(where.config(), None if device is None else parse_device(device)) as session:
        if session.pool_key is not None:
            terminal.note(f"asking the pool for a device with the key {session.pool_key!r}")
        if not session.is_local:
            remote = session.connect()
            terminal.note(f"on {remote.address}: {remote.info['processor']}, {remote.target}")
        yield session


class ModelOnDevice:
    """A model that has been compiled for a session's device, or read from its file."""

    def __init__(self, model: ModelArgument, flags: RunFlags, session: DeviceSession) -> None:
        self._session, self._threads = session, flags.threads
        self.model = model.for_session(session)
        self.executable = self.model.runnable()
        self.signature = signature(self.executable, flags.function)

    def load(self, executable: Executable | None = None) -> AnyVirtualMachine:
        self._note_upload()
        return self._session.load(executable or self.executable, self._threads)

    def load_profiler(self) -> AnyProfiler:
        self._note_upload()
        return self._session.load_profiler(self.executable, self._threads)

    def _note_upload(self) -> None:
        if not self._session.is_local:
            terminal.note("loading the model on the device")


@contextmanager
def open_model(model: ModelArgument, flags: RunFlags) -> Iterator[ModelOnDevice]:
    with open_session(flags.where, flags.device) as session:
        yield ModelOnDevice(model, flags, session)

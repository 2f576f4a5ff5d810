"""The MODEL argument: a source to compile, or an executable to load."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lissom.cli import terminal
from lissom.cli.options import CompileFlags, parse_shapes
from lissom.device_session import DeviceSession
from lissom.errors import Error
from lissom.frontend import hub
from lissom.runtime.device import CPU, default_device
from lissom.runtime.executable import Executable
from lissom.runtime.files import EXECUTABLE_SUFFIX, load, starts_like_executable
from lissom.runtime.paths import PathLike

if TYPE_CHECKING:
    from lissom.compilation import Compilation
    from lissom.compiler.options import CompileOptions

_HOST = "host"


@dataclass(frozen=True)
class ModelArgument:
    """A model's location, with the options for compiling or loading it."""

    location: str
    flags: CompileFlags = field(default_factory=CompileFlags)
    constants: Path | None = None
    fuse: bool = True
    threads: int | None = None
    """The threads that the model is to run with. They select among a tuning file's verdicts."""

    @cached_property
    def path(self) -> Path:
        return hub.resolve(self.location)

    @property
    def is_compiled(self) -> bool:
        if self.location.startswith(hub.SCHEME):
            return False  # native code is never taken from the hub
        if self.path.suffix == EXECUTABLE_SUFFIX:
            return True
        return self.path.is_file() and starts_like_executable(self.path)

    @property
    def is_onnx(self) -> bool:
        if self.is_compiled:
            return False
        from lissom.frontend import readers

        return readers.reader_of_file(self.path) is readers.ONNX

    def source(self, needed_by: str, *, for_peers: bool = False) -> Path:
        if self.is_compiled:
            raise Error(
                f"{needed_by} needs the source model, but '{self.location}' is already compiled"
            )
        return hub.resolve(self.location, for_peers=True) if for_peers else self.path

    def for_session(self, session: DeviceSession) -> ModelArgument:
        """The model, to be compiled for a session's device where its targets leave that open."""
        if self.is_compiled:
            return self
        device, given = session.device, self.flags.targets or []
        accelerators = {default_device(name).kind for name in given} - {CPU.kind}
        if device and given and accelerators != {device.kind} - {CPU.kind}:
            raise Error(f"--target {' and '.join(given)} does not run on {device}")
        return replace(self, flags=replace(self.flags, targets=session.complete_targets(given)))

    def executable(self) -> Executable:
        if not self.is_compiled:
            if self.constants:
                raise Error(f"--constants needs a .lsm file, not '{self.location}'")
            terminal.note(f"compiling {self.location}")
            from lissom.cached_compilation import compile_executable

            return compile_executable(self.path, self._options())
        options = {
            "--target": self.flags.targets,
            "--shape": self.flags.shapes,
            "--precision": self.flags.precision,
            "--tuning": self.flags.tuning,
            "--no-fuse": not self.fuse,
        }
        for option, value in options.items():
            if value:
                self.source(needed_by=option)
        executable = load(self.path)
        if self.constants:
            executable.load_late_bound_consts(self.constants)
        return executable

    def runnable(self) -> Executable:
        executable = self.executable()
        if executable._lacks_constants:
            raise Error(
                f"'{self.location}' has late-bound constants: give their file with --constants"
            )
        return executable

    def ir(self, stage: str) -> str:
        """On a terminal it leaves out large constants. A file needs them, to be compiled again."""
        self.source(needed_by="--ir")
        from lissom.compilation import ir_stages

        if stage not in ir_stages():
            stages = ", ".join(ir_stages())
            raise Error(f"there is no stage named {stage!r}; choose from {stages}")
        self.only_target("--ir")
        return self.compilation("--ir").ir(stage, weights=not sys.stdout.isatty())

    def assembly(self, kernel: str) -> str:
        self.only_target("--asm")
        return self.compilation("--asm").assembly(kernel)

    def check_output(self, output: Path, also_read: Sequence[Path] = ()) -> None:
        """Refuses, before any long work, an output that cannot be written or that is an input."""
        if not output.parent.is_dir():
            raise Error(f"cannot write '{output}': there is no folder '{output.parent}'")
        if not output.exists():
            return
        if not output.is_file():
            raise Error(f"cannot write '{output}': it is not a regular file")
        read = [self.path, *also_read, *filter(None, [self.constants, self.flags.tuning])]
        # Listing external data parses the whole model, which a routine rebuild should be spared.
        if not starts_like_executable(output) and not self.is_compiled and self.path.is_file():
            read += [self.path.parent / data for data in hub.external_data_paths(self.path)]
        if any(file.exists() and output.samefile(file) for file in read):
            raise Error(f"refusing to overwrite '{output}', which this command reads")

    def only_target(self, needed_by: str) -> str:
        first, *others = self.flags.targets or [_HOST]
        if others:
            raise Error(f"{needed_by} is for one target: give one --target")
        return first

    def compilation(self, needed_by: str) -> Compilation:
        from lissom.compilation import compile_model

        return compile_model(self.source(needed_by), self._options())

    def _options(self) -> CompileOptions:
        from lissom.compiler.options import CompileOptions

        tuning: PathLike | None = self.flags.tuning
        if self.flags.tuning and self.threads:
            from lissom.tuning_file.applying import Tuning

            tuning = Tuning(self.flags.tuning, threads=self.threads)
        return CompileOptions(
            self.flags.targets or _HOST,
            shapes=parse_shapes(self.flags.shapes),
            precision=self.flags.precision or "f32",
            tuning=tuning,
            fuse=self.fuse,
        )

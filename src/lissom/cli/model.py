"""The MODEL argument: a source to compile, or an executable to load."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import lissom
from lissom.cli import terminal
from lissom.cli.options import parse_shapes
from lissom.frontend import hub
from lissom.runtime.files import starts_like_executable
from lissom.runtime.paths import PathLike

if TYPE_CHECKING:
    from lissom.driver import Compilation

EXECUTABLE_SUFFIX = ".lsm"
_HOST = "host"


@dataclass(frozen=True)
class ModelArgument:
    """A model's location, with the compiler's options as typed (None where absent)."""

    location: str
    targets: Sequence[str] | None = None
    shapes: Sequence[str] | None = None
    precision: str | None = None
    constants: Path | None = None
    fuse: bool = True
    tuning: Path | None = None
    threads: int | None = None
    """That the model is to run with, which picks among the verdicts in `tuning`."""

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
            raise lissom.Error(
                f"{needed_by} needs the source model, but '{self.location}' is already compiled"
            )
        return hub.resolve(self.location, for_peers=True) if for_peers else self.path

    def executable(self) -> lissom.Executable:
        if not self.is_compiled:
            if self.constants:
                raise lissom.Error(f"--constants needs a .lsm file, not '{self.location}'")
            terminal.note(f"compiling {self.location}")
            return self.compilation("compile").executable()
        options = {
            "--target": self.targets,
            "--shape": self.shapes,
            "--precision": self.precision,
            "--tuning": self.tuning,
            "--no-fuse": not self.fuse,
        }
        for option, value in options.items():
            if value:
                self.source(needed_by=option)
        executable = lissom.load(self.path)
        if self.constants:
            executable.load_late_bound_consts(self.constants)
        return executable

    def runnable(self) -> lissom.Executable:
        executable = self.executable()
        if executable._lacks_constants:
            raise lissom.Error(
                f"'{self.location}' has late-bound constants: give their file with --constants"
            )
        return executable

    def ir(self, stage: str) -> str:
        """Large constants are left out on a terminal. In a file they let the IR compile."""
        self.source(needed_by="--ir")
        from lissom.driver import ir_stages

        if stage not in ir_stages():
            stages = ", ".join(ir_stages())
            raise lissom.Error(f"there is no stage named {stage!r}; choose from {stages}")
        self.only_target("--ir")
        return self.compilation("--ir").ir(stage, weights=not sys.stdout.isatty())

    def assembly(self, kernel: str) -> str:
        self.only_target("--asm")
        return self.compilation("--asm").assembly(kernel)

    def check_output(self, output: Path, also_read: Sequence[Path] = ()) -> None:
        """Refuses, before any long work, an output with no place or one that the command reads."""
        if not output.parent.is_dir():
            raise lissom.Error(f"cannot write '{output}': there is no folder '{output.parent}'")
        if not output.exists():
            return
        if not output.is_file():
            raise lissom.Error(f"cannot write '{output}': it is not a regular file")
        read = [self.path, *also_read, *filter(None, [self.constants, self.tuning])]
        # Listing external data parses the whole model, which a routine rebuild should be spared.
        if not starts_like_executable(output) and not self.is_compiled and self.path.is_file():
            read += [self.path.parent / data for data in hub.external_data_paths(self.path)]
        if any(file.exists() and output.samefile(file) for file in read):
            raise lissom.Error(f"refusing to overwrite '{output}', which this command reads")

    def only_target(self, needed_by: str) -> str:
        first, *others = self.targets or [_HOST]
        if others:
            raise lissom.Error(f"{needed_by} is for one target: give one --target")
        return first

    def compilation(self, needed_by: str) -> Compilation:
        from lissom.compiler.options import CompileOptions
        from lissom.driver import compile_model

        tuning: PathLike | None = self.tuning
        if self.tuning and self.threads:
            tuning = lissom.Tuning(self.tuning, threads=self.threads)
        options = CompileOptions(
            self.targets or _HOST,
            shapes=parse_shapes(self.shapes),
            precision=self.precision or "f32",
            tuning=tuning,
            fuse=self.fuse,
        )
        return compile_model(self.source(needed_by), options)

"""The way in to the compiler: `compile`, `tune`, and the views behind `lissom inspect`."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import numpy.typing as npt
import onnx

from lissom.compiler import pipeline
from lissom.compiler.backends.llvm.workers import Workers
from lissom.compiler.backends.platform import Platform, find_platform
from lissom.compiler.emit.gpu_kernels import GpuKernel
from lissom.compiler.emit.kernels import KernelTable, Scheduler, Version, by_rules
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.text import module_text
from lissom.compiler.loop.text import procedure_text
from lissom.compiler.passes.choices import Decider, by_guess
from lissom.errors import CompileError, Error, TuningWarning
from lissom.frontend import hub
from lissom.frontend.onnx import import_model
from lissom.frontend.script.entry import import_functions
from lissom.frontend.text import import_text_file
from lissom.frontend.torch import files as torch_files
from lissom.language.decorators import Function
from lissom.runtime.assembler import assemble
from lissom.runtime.device import Device
from lissom.runtime.executable import Executable
from lissom.runtime.float_mode import default_float_mode
from lissom.runtime.paths import PathLike

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from lissom.tuning.devices import Remote
    from lissom.tuning.report import TuningReport
    from lissom.tuning.samples import Examples

Model: TypeAlias = (
    "str | os.PathLike[str] | onnx.ModelProto | ExportedProgram | Function | Sequence[Function]"
)
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]

_KERNEL_VIEWS: Mapping[str, Callable[[str, Version | GpuKernel], str]] = {
    "schedule": lambda name, k: "\n".join([f"# {name}", *map(str, k.schedule.trace), ""]),
    "loops": lambda name, k: procedure_text(name, k.procedure),
    "llvm": lambda name, k: f"; {name}\n{k.job.ir}\n" if isinstance(k, Version) else "",
    "opencl": lambda _name, k: k.source.text if isinstance(k, GpuKernel) else "",
}
IR_STAGES = (*pipeline.GRAPH_STAGES, *_KERNEL_VIEWS)


def compile(  # noqa: A001
    model: Model,
    target: str | Sequence[str] = "host",
    *,
    target_host: str | Sequence[str] | None = None,
    params: Mapping[str, npt.ArrayLike] | None = None,
    shapes: Shapes | None = None,
    precision: str = "f32",
    tuning: str | os.PathLike[str] | None = None,
    fuse: bool = True,
) -> Executable:
    """Compiles a model or a program once, for every input size.

    Args:
        model: an `.onnx`, `.pt2` or `.lir` file, `hf://owner/repo/path.onnx`, an
            `onnx.ModelProto`, a `torch.export.ExportedProgram`, a `@lissom.function`, or a list of
            functions, of which the first is also `main`.
        target: `host`, `x86-64-v2`, `x86-64-v3`, `x86-64-v4`, `aarch64`, `riscv64` or `opencl`,
            with any features as in `aarch64+dotprod`. A list of CPUs gives one file that picks the
            best at load.
        target_host: the CPU beside a GPU target. By default, this machine's.
        params: inputs to fix as constants, by name.
        shapes: input shapes to fix or rename, such as `{"x": ("batch", 3, 224, 224)}`.
        precision: `f32`, or `bf16`, `int8` or `int4` for the model's float32 matmuls and
            convolutions. docs/precision.md says what each costs and gains.
        tuning: a file from `tune`. A `TuningWarning` tells of records that do not apply.
        fuse: False gives each of the model's nodes its own kernels, for debugging.
    """
    platform = find_platform(target, target_host)
    pipeline.numerics_for(precision, platform)  # before a long import
    with _advice(tuning, platform) as (scheduler, decide):
        module = import_any(model, params, shapes)
        program = pipeline.compile_module(
            module, platform, scheduler, precision=precision, fusion=fuse, decide=decide
        )
    return assemble(program)


def tune(
    model: Model,
    path: PathLike,
    *,
    target: str = "host",
    seconds: float | None = None,
    trials: int | None = None,
    inputs: Examples = None,
    remote: Remote = None,
    params: Mapping[str, npt.ArrayLike] | None = None,
    shapes: Shapes | None = None,
    precision: str = "f32",
    function: str = "main",
    device: Device | str | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> TuningReport:
    """Searches for faster kernels, and records them for `compile(model, tuning=path)`.

    Args:
        model: as for `compile`, like `params`, `shapes` and `precision`.
        path: the tuning file. One that exists is resumed, and may serve other models too.
        target: one target. With `remote`, `host` is the device's.
        seconds: the budget, without the last race. It is 300 if there is no other.
        trials: the budget in candidates. With both, the first that is spent ends the search.
        inputs: a typical call: a dict of inputs and of sizes for named dimensions, such as
            `{"length": 128}`, or a tuple of all inputs. A list gives several. The rest is made up.
        remote: where to measure: a server's address, an `rpc.Config`, or a dict of its fields.
            With a pool, all devices of the key are used.
        function: the one to time.
        device: which OpenCL device to measure on, such as `opencl:1`. It implies that target.
        threads: as for the `VirtualMachine` that is to run the model.
        seed: for the search's draws.
        progress: whether to show the tasks on standard error.
    """
    from lissom.tuning import tuner
    from lissom.tuning.budget import Budget
    from lissom.tuning.samples import listed

    budget = Budget(seconds, trials)
    if not isinstance(target, str):
        raise Error(f"one target is tuned at a time, not {target!r}: they can share a file")
    if not isinstance(seed, Integral):
        raise Error(f"seed must be an integer, not {seed!r}")
    pipeline.numerics_for(precision, Platform(()))  # before a long import
    options = tuner.Options(
        listed(inputs), target, remote, function, threads, int(seed), progress, precision, device
    )
    return tuner.tune(import_any(model, params, shapes), path, budget, options)


@contextlib.contextmanager
def _advice(tuning: PathLike | None, platform: Platform) -> Iterator[tuple[Scheduler, Decider]]:
    if tuning is None:
        yield by_rules, by_guess
        return
    from lissom.tuning.applying import Tuned

    tuned = Tuned(tuning, platform.targets)
    yield tuned.schedule, tuned.decide
    if note := tuned.note():
        warnings.warn(note, TuningWarning, stacklevel=4)


def show_ir(
    model: Model,
    stage: str,
    target: str = "host",
    *,
    shapes: Shapes | None = None,
    precision: str = "f32",
    tuning: PathLike | None = None,
    weights: bool = True,
) -> str:
    if stage in pipeline.GRAPH_STAGES:
        decide, platform = by_guess, find_platform(target)
        if tuning is not None:
            from lissom.tuning.applying import Tuned

            decide = Tuned(tuning, platform.targets).decide
        numerics = pipeline.numerics_for(precision, platform)
        module = import_any(model, None, shapes)
        module = pipeline.run_passes(
            module, stage, numerics=numerics, decide=decide, gpu=platform.gpu
        )
        return module_text(module, weights=weights)
    if stage not in _KERNEL_VIEWS:
        raise CompileError(f"unknown stage {stage!r}: choose from {', '.join(IR_STAGES)}")
    kernels = _kernels(model, target, shapes, precision, tuning)
    texts = [*filter(None, (_KERNEL_VIEWS[stage](*item) for item in kernels.items()))]
    if kernels and not texts:
        raise CompileError(f"with the target {target}, no kernel has the stage {stage!r}")
    return "\n".join(texts)


def show_assembly(
    model: Model,
    kernel: str,
    target: str = "host",
    *,
    shapes: Shapes | None = None,
    precision: str = "f32",
    tuning: PathLike | None = None,
) -> str:
    kernels = _kernels(model, target, shapes, precision, tuning)
    if kernel not in kernels:
        raise CompileError(f"no kernel is named {kernel!r}: choose from {', '.join(kernels)}")
    found = kernels[kernel]
    if isinstance(found, GpuKernel):
        return found.source.text
    with Workers() as workers:
        return workers.assembly(found.job)


def _kernels(
    model: Model, target: str, shapes: Shapes | None, precision: str, tuning: PathLike | None
) -> dict[str, Version | GpuKernel]:
    platform = find_platform(target)
    with _advice(tuning, platform) as (scheduler, decide):
        numerics = pipeline.numerics_for(precision, platform)
        fused = pipeline.run_passes(
            import_any(model, None, shapes), numerics=numerics, decide=decide, gpu=platform.gpu
        )
        kernels = pipeline.prepare_kernels(fused, KernelTable(platform, scheduler))
        return {x.name: x if isinstance(x, GpuKernel) else x.versions[0] for x in kernels}


@default_float_mode()  # the frontends fold constants too
def import_any(
    model: Model, params: Mapping[str, npt.ArrayLike] | None, shapes: Shapes | None
) -> Module:
    for name, option in (("params", params), ("shapes", shapes)):
        if option is not None and not isinstance(option, Mapping):
            raise CompileError(f"{name} must be a dict by input name, not {option!r}")
    if isinstance(model, str | os.PathLike):
        path = hub.resolve(model)
        if path.suffix.lower() == ".lir":
            return import_text_file(path, params or {}, shapes or {})
        if path.suffix.lower() == torch_files.SUFFIX:
            return import_any(torch_files.read_program(path), params, shapes)
        return import_model(path, params=params, shapes=shapes)
    if isinstance(model, onnx.ModelProto):
        return import_model(model, params=params, shapes=shapes)
    # Whoever holds one of PyTorch's objects has loaded it.
    if (torch := sys.modules.get("torch")) is not None:
        if isinstance(model, torch.export.ExportedProgram):
            from lissom.frontend.torch.program import import_program

            return import_program(model, params or {}, shapes or {})
        if isinstance(model, torch.nn.Module):
            raise CompileError(
                "export the module first: torch.export.export(model, example_inputs)"
            )
    given: Sequence[object] = model if isinstance(model, list | tuple) else [model]
    functions = [item for item in given if isinstance(item, Function)]
    if functions and len(functions) == len(given):
        return import_functions(functions, params or {}, shapes or {})
    raise CompileError(
        "a model is a path, an hf:// address, an onnx.ModelProto, an ExportedProgram, a "
        f"@lissom.function or a list of those, not {type(model).__name__}"
    )

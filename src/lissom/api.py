"""The way in to the compiler: `lissom.compile`, and the views behind `lissom inspect`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy.typing as npt
import onnx

from lissom.compiler import pipeline
from lissom.compiler.codegen import backend
from lissom.compiler.codegen.target import find_target
from lissom.compiler.emit.kernels import KernelTable, PreparedKernel
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.text import module_text
from lissom.compiler.loop.text import procedure_text
from lissom.errors import CompileError
from lissom.frontend import hub
from lissom.frontend.onnx import import_model
from lissom.runtime.assembler import assemble
from lissom.runtime.executable import Executable

Model: TypeAlias = str | os.PathLike[str] | onnx.ModelProto
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]

_KERNEL_VIEWS = {
    "schedule": lambda k: "\n".join([f"# {k.name}", *map(str, k.schedule.trace), ""]),
    "loops": lambda k: procedure_text(k.name, k.procedure),
    "llvm": lambda k: f"; {k.name}\n{k.job.ir}\n",
}
IR_STAGES = (*pipeline.GRAPH_STAGES, *_KERNEL_VIEWS)


def compile(  # noqa: A001
    model: Model,
    target: str = "host",
    *,
    target_host: str | None = None,
    params: Mapping[str, npt.ArrayLike] | None = None,
    shapes: Shapes | None = None,
    precision: str = "f32",
    tuning: str | os.PathLike[str] | None = None,
) -> Executable:
    """Compiles an ONNX model once, for every input size.

    Args:
        model: a path, `hf://owner/repo/path.onnx`, or an `onnx.ModelProto`.
        target: `host`, `x86-64-v2`, `x86-64-v3` or `x86-64-v4`.
        target_host: the CPU beside a GPU target. Every target is a CPU, so this must be None.
        params: inputs to fix as constants, by name.
        shapes: input shapes to fix or rename, such as `{"x": ("batch", 3, 224, 224)}`.
        precision: `f32`.
        tuning: a tuning file. There is no tuner, so this must be None.
    """
    if not isinstance(target, str):
        raise CompileError(f"target must be the name of one target, not {target!r}")
    if target_host is not None:
        raise CompileError(
            f"target_host={target_host!r} needs a GPU target, and {target!r} is none"
        )
    if precision != "f32":
        raise CompileError(f"precision {precision!r} is not supported: choose f32")
    if tuning is not None:
        raise CompileError(f"tuning={tuning!r}: tuning files are not supported")
    cpu = find_target(target)
    return assemble(pipeline.compile_module(_import(model, params, shapes), cpu))


def show_ir(model: Model, stage: str, target: str = "host", *, shapes: Shapes | None = None) -> str:
    if stage in pipeline.GRAPH_STAGES:
        return module_text(pipeline.run_passes(_import(model, None, shapes), stage))
    if stage not in _KERNEL_VIEWS:
        raise CompileError(f"unknown stage {stage!r}: choose from {', '.join(IR_STAGES)}")
    return "\n".join(map(_KERNEL_VIEWS[stage], _kernels(model, target, shapes)))


def show_assembly(
    model: Model, kernel: str, target: str = "host", *, shapes: Shapes | None = None
) -> str:
    jobs = {prepared.name: prepared.job for prepared in _kernels(model, target, shapes)}
    if kernel not in jobs:
        raise CompileError(f"no kernel is named {kernel!r}: choose from {', '.join(jobs)}")
    return backend.assembly(jobs[kernel])


def _kernels(model: Model, target: str, shapes: Shapes | None) -> list[PreparedKernel]:
    table = KernelTable(find_target(target))
    return list(pipeline.prepare_kernels(pipeline.run_passes(_import(model, None, shapes)), table))


def _import(
    model: Model, params: Mapping[str, npt.ArrayLike] | None, shapes: Shapes | None
) -> Module:
    if isinstance(model, str | os.PathLike):
        return import_model(hub.resolve(model), params=params, shapes=shapes)
    if not isinstance(model, onnx.ModelProto):
        raise CompileError(
            f"a model is a path, an hf:// address or an onnx.ModelProto, not {type(model).__name__}"
        )
    return import_model(model, params=params, shapes=shapes)

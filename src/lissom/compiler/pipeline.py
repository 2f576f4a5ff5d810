"""The compiler's stages, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from lissom.compiler.backends.llvm.workers import Workers
from lissom.compiler.backends.opencl.target import GpuTarget
from lissom.compiler.backends.platform import Platform
from lissom.compiler.emit.bytecode import Emitter
from lissom.compiler.emit.gpu_kernels import GpuKernel, join_sources
from lissom.compiler.emit.kernels import (
    AnyKernel,
    KernelTable,
    Scheduler,
    by_rules,
    join_code,
    obstacles,
)
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.rewrite import rewrite
from lissom.compiler.graph.verify import verify
from lissom.compiler.passes.append import append_in_place
from lissom.compiler.passes.centering import centering_rules
from lissom.compiler.passes.choices import Decider, by_guess
from lissom.compiler.passes.coded_weights import coded_weight_rules
from lissom.compiler.passes.codes import has_codes
from lissom.compiler.passes.fold import FOLD, FOLD_ALL
from lissom.compiler.passes.fuse import fuse
from lissom.compiler.passes.hoist_checks import hoist_checks
from lissom.compiler.passes.integers import integer_rules
from lissom.compiler.passes.layout import LAYOUT
from lissom.compiler.passes.numerics import EXACT, Numerics
from lissom.compiler.passes.pack import pack_rules
from lissom.compiler.passes.place import place
from lissom.compiler.passes.shape_arithmetic import SHAPE_ARITHMETIC
from lissom.compiler.passes.shared_heads import SHARED_HEADS
from lissom.compiler.passes.simplify import SIMPLIFY
from lissom.compiler.passes.stored_once import store_once
from lissom.compiler.passes.tables import table_rules
from lissom.compiler.passes.winograd import winograd_rules
from lissom.runtime.float_mode import default_float_mode
from lissom.runtime.program import Program

_CLEAN_UP = (*SIMPLIFY, *FOLD, *SHAPE_ARITHMETIC)


def _simplify(module: Module, *, has_f64: bool = True) -> Module:
    return rewrite(module, (*_CLEAN_UP, *centering_rules(has_f64=has_f64)))


def _quantized(module: Module, numerics: Numerics = EXACT) -> Module:
    rules = (*integer_rules(numerics.rows), *coded_weight_rules(numerics))
    return rewrite(module, (*_CLEAN_UP, *rules)) if has_codes(module) else module


def _pack(
    module: Module,
    numerics: Numerics = EXACT,
    decide: Decider = by_guess,
    *,
    fusion: bool = True,
    is_for_gpu: bool = False,
) -> Module:
    # Winograd's transforms would magnify a coarser rounding, and count on a CPU's large cache.
    algorithms = winograd_rules(decide) if numerics.precision == "f32" and not is_for_gpu else ()
    tables = table_rules(module) if numerics.weight_bits else ()
    packing = pack_rules(numerics, has_caches=not is_for_gpu)
    packed = rewrite(
        module, (*SIMPLIFY, *FOLD_ALL, *SHAPE_ARITHMETIC, *algorithms, *tables, *packing)
    )
    return store_once(packed) if fusion else packed


GRAPH_STAGES: dict[str, Callable[[Module], Module]] = {
    "import": lambda module: module,
    "simplify": _simplify,
    "layout": lambda module: rewrite(module, (*_CLEAN_UP, *LAYOUT, *SHARED_HEADS)),
    "quantized": _quantized,
    "pack": _pack,
    "hoist": hoist_checks,
    "append": append_in_place,
    "fuse": fuse,
    "place": place,
}


@default_float_mode()
def run_passes(
    module: Module,
    until: str = "place",
    *,
    numerics: Numerics = EXACT,
    fusion: bool = True,
    decide: Decider = by_guess,
    gpu: GpuTarget | None = None,
) -> Module:
    stages = GRAPH_STAGES | {
        # Where a GPU has f64 at all, it is often many times slower than f32.
        "simplify": partial(_simplify, has_f64=not gpu),
        "quantized": partial(_quantized, numerics=numerics),
        "pack": partial(
            _pack, numerics=numerics, decide=decide, fusion=fusion, is_for_gpu=bool(gpu)
        ),
        "append": append_in_place if fusion else lambda module: module,
        "fuse": partial(fuse, across_labels=fusion, has_f64=not gpu or gpu.has_doubles),
        "place": partial(place, obstacle=obstacles(gpu) if gpu else None),
    }
    for name, stage in stages.items():
        module = stage(module)
        verify(module)
        if name == until:
            break
    return module


def numerics_for(precision: str, platform: Platform) -> Numerics:
    return Numerics.of(precision, (target.architecture for target in platform.cpus))


def prepare_kernels(fused: Module, table: KernelTable) -> Iterator[AnyKernel]:
    """Each distinct kernel, as soon as it is ready for LLVM."""
    seen = set()
    for function in fused.functions:
        for node in function.body.walk():
            if isinstance(node.op, Fused) and (kernel := table.call(node).kernel) not in seen:
                seen.add(kernel)
                yield kernel


def compile_module(
    module: Module,
    platform: Platform,
    scheduler: Scheduler = by_rules,
    *,
    precision: str = "f32",
    fusion: bool = True,
    decide: Decider = by_guess,
) -> Program:
    fused = run_passes(
        module,
        numerics=numerics_for(precision, platform),
        fusion=fusion,
        decide=decide,
        gpu=platform.gpu,
    )
    return compile_variants({"": (fused, KernelTable(platform, scheduler))})


@default_float_mode()
def compile_variants(variants: Mapping[str, tuple[Module, KernelTable]]) -> Program:
    """Fused forms of one module, for the same targets, by a prefix for their functions' names."""
    with Workers() as workers:
        built, sources = {}, {}
        for kernel in (x for variant in variants.values() for x in prepare_kernels(*variant)):
            if isinstance(kernel, GpuKernel):
                sources[kernel] = kernel.source
            elif kernel not in built:
                built[kernel] = [workers.submit(version.job) for version in kernel.versions]
        kernels: list[AnyKernel] = [*built, *sources]
        emitter = Emitter(kernels)
        for prefix, (fused, table) in variants.items():
            emitter.add(fused, table, prefix)
        builds = tuple(
            join_code(
                target.with_features(
                    x for kernel in built for x in kernel.versions[number].features
                ),
                (futures[number].result() for futures in built.values()),
            )
            for number, target in enumerate(table.platform.cpus)
        )
    gpu = table.platform.gpu
    return Program(
        tuple(emitter.functions),
        tuple(emitter.constants),
        tuple(kernel.entry for kernel in kernels),
        tuple(emitter.sites),
        builds,
        fused.layouts,
        fused.classes,
        join_sources(gpu, [*sources]) if gpu else None,
        fused.fixed_names,
    )

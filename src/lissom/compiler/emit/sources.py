"""Finds the source of the kernel that each fused node calls, and the call's integer arguments."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

from lissom.compiler import sym
from lissom.compiler.backends.backend import AnyBackend
from lissom.compiler.backends.platform import Platform
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Node
from lissom.compiler.kernels.sharing import Instance, share_kernels, share_products
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.schedule import Align, Primitive, Split
from lissom.runtime.device import HOST


def kernel_sources(
    nodes: Sequence[Node], platform: Platform, *, shares: bool
) -> dict[Node, Instance]:
    """The arguments are in the graph's symbols. With `shares`, similar kernels become one."""
    calls: dict[Node, Instance] = {}
    for device, backend in enumerate(platform.backends):
        own = {
            x: KernelSource.of(x)
            for x in nodes
            if isinstance(x.op, Fused) and x.op.device == device
        }
        sources = [source for source, _ in own.values() if shares]
        # A GPU's schedules guess how large a size is from its formula.
        is_host, strategy = device == HOST, functools.partial(_strategy, backend)
        instances = share_products(sources, strategy) if is_host else {}
        instances |= share_kernels((x for x in sources if x not in instances), names_sizes=is_host)
        why_unsupported = functools.cache(backend.why_unsupported)
        for node, (source, sizes) in own.items():
            calls[node] = source, sizes
            if (instance := instances.get(source)) and not why_unsupported(instance[0]):
                in_graph = dict(zip(source.sizes, sizes, strict=True))
                calls[node] = instance[0], tuple(sym.substitute(x, in_graph) for x in instance[1])
    return calls


def _strategy(backend: AnyBackend, source: KernelSource) -> Hashable:
    prepared = backend.prepare(backend.define(source))
    steps = (x for target in backend.targets for x in backend.schedule(prepared, target).trace)
    return tuple(filter(_decides_speed, steps))


def _decides_speed(step: Primitive) -> bool:
    """Padding and the size of a task hardly do."""
    sizes_tasks = isinstance(step, Split) and (step.even or step.outer == "task")
    return not (sizes_tasks or isinstance(step, Align))

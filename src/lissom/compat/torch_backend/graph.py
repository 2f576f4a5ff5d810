"""One graph of `torch.compile`, compiled for each set of weights that it is called with."""

from __future__ import annotations

import gc
import warnings
import weakref
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lissom import forks
from lissom.cached_compilation import compile_executable
from lissom.compat.torch_backend.results import ResultLayout
from lissom.compat.torch_backend.views import base_of, split_off_views, take_views_of_inputs
from lissom.compat.torch_backend.weights import fingerprint
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.structure import RandomKey
from lissom.compiler.options import CompileOptions
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import error_context
from lissom.frontend.readers import ModelSource, read_model
from lissom.frontend.tensors import Tracer
from lissom.frontend.torch.dtypes import as_array
from lissom.frontend.torch.graphs import convert_graph
from lissom.frontend.torch.inputs import GraphInputs
from lissom.frontend.torch.program import as_module
from lissom.runtime.executable import Executable
from lissom.runtime.vm import VirtualMachine

_MAX_CHANGES = 2
"""A weight that changes more often is passed as an input, so that compiling comes to an end."""
_MAX_VARIANTS = 128
"""Instances of one class share their graph, as do the layers of a model compiled layer by layer."""


class _Weight:
    """Records a weight's contents at the time when it was compiled in.

    A weak reference to the tensor itself would make `torch.utils.swap_tensors` fail.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._id, self._storage = id(tensor), weakref.ref(tensor.untyped_storage())
        self._key = fingerprint([tensor])

    def has_changed(self, given: torch.Tensor) -> bool:
        """`given` is this call's argument, which may belong to another instance of the module."""
        if self._storage() is None:
            return True
        return id(given) == self._id and fingerprint([given]) != self._key


@dataclass
class _CompiledVariant:
    executable: Executable
    weights: dict[int, _Weight]
    """By position among the arguments."""
    is_random: bool
    machine: VirtualMachine | None = None
    threads: int = 0

    def run(self, arguments: Sequence[Any]) -> Sequence[Any]:
        machine, threads = self.machine, torch.get_num_threads()
        if self.is_random:
            # With a seed from PyTorch's generator, `torch.manual_seed` repeats a run.
            seed = int(torch.randint(2**62, (), device="cpu"))
            machine = VirtualMachine(self.executable, threads=threads, seed=seed)
        elif machine is None or self.threads != threads:
            machine = VirtualMachine(self.executable, threads=threads)
            self.machine, self.threads = machine, threads
        given = (x for position, x in enumerate(arguments) if position not in self.weights)
        results = machine.run(*(as_array(x) if torch.is_tensor(x) else x for x in given))
        return results if isinstance(results, tuple) else (results,)


class CompiledGraph:
    _boxed_call = True
    """AOTAutograd passes the arguments as one list."""

    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self._module = module
        written = _written_inputs(len(examples))
        take_views_of_inputs(module, written)
        self._computation, self._views = split_off_views(module)
        placeholders = module.graph.find_nodes(op="placeholder")
        self._examples = {
            node.name: node.meta.get("val", example)
            for node, example in zip(placeholders, examples, strict=True)
        }
        temporaries = _temporaries(module, written)
        self._results = [
            ResultLayout(node.meta["val"], node.name in temporaries)
            for node in self._computation.graph.output_node().args[0]
        ]
        self._weights = _weight_positions([*self._examples.values()])
        self._offsets = _assumed_offsets(module)
        self._variants: dict[object, _CompiledVariant] = {}
        self._changes: Counter[int] = Counter()
        self._is_left_to_pytorch = not self._results
        self._lock = forks.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        has_moved = any(arguments[n].storage_offset() != at for n, at in self._offsets.items())
        if has_moved or (variant := self._variant(arguments)) is None:
            return self._module.forward(*arguments)
        outputs = (x.numpy() for x in variant.run(arguments))
        results = [result.read(outputs) for result in self._results]
        return results if self._views is None else self._views.forward(*arguments, results)

    def _variant(self, arguments: Sequence[Any]) -> _CompiledVariant | None:
        with self._lock():
            if self._is_left_to_pytorch:
                return None
            if (known := self._variants.get(self._key(arguments))) is not None:
                return known
            self._drop_stale_variants(arguments)
            if (key := self._key(arguments)) not in self._variants:
                try:
                    self._variants[key] = self._compile(arguments)
                except CompileError as error:
                    self._is_left_to_pytorch = True
                    warnings.warn(
                        f"PyTorch runs a graph that Lissom cannot compile: {error}", stacklevel=1
                    )
            return self._variants.get(key)

    def _key(self, arguments: Sequence[Any]) -> object:
        return fingerprint([arguments[position] for position in self._weights])

    def _drop_stale_variants(self, arguments: Sequence[Any]) -> None:
        def changed(variant: _CompiledVariant) -> list[int]:
            return [n for n, x in variant.weights.items() if x.has_changed(arguments[n])]

        # The garbage of earlier compilations keeps replaced weights alive. Collecting is slow, so
        # it is only done each time that the number of variants has doubled.
        if len(self._variants).bit_count() == 1 and not any(map(changed, self._variants.values())):
            gc.collect()
        for key, variant in list(self._variants.items()):
            if positions := changed(variant):
                self._changes.update(positions)
                del self._variants[key]
        stable = [position for position in self._weights if self._changes[position] <= _MAX_CHANGES]
        if len(self._variants) >= _MAX_VARIANTS:
            stable = []
        if stable != self._weights:
            self._weights = stable
            self._variants.clear()

    def _compile(self, arguments: Sequence[Any]) -> _CompiledVariant:
        examples = [result.example for result in self._results]
        tensors = [x for x in (*arguments, *examples) if torch.is_tensor(x)]
        if elsewhere := {str(x.device) for x in tensors if not x.is_cpu}:
            raise UnsupportedError(f"tensors on {', '.join(sorted(elsewhere))} are not supported")
        weights = {n: _Weight(arguments[n]) for n in self._weights}
        module = read_model(ModelSource(lambda _params, _shapes: self._convert(arguments)))
        is_random = any(isinstance(node.op, RandomKey) for node in module.walk())
        source = ModelSource(lambda _params, _shapes: module)
        return _CompiledVariant(compile_executable(source, CompileOptions()), weights, is_random)

    def _convert(self, arguments: Sequence[Any]) -> Module:
        variable = {
            name: x for n, (name, x) in enumerate(self._examples.items()) if n not in self._weights
        }
        with error_context(None):
            inputs = GraphInputs(Tracer())
            bound = inputs.bind(variable, {}, {})
            values = [bound.get(name, x) for name, x in zip(self._examples, arguments, strict=True)]
            results = convert_graph(inputs.tracer, self._computation, values)
            outputs = [
                output
                for result, value in zip(self._results, results, strict=True)
                for output in result.outputs(inputs, value)
            ]
            return as_module(inputs, {f"output{n}": x for n, x in enumerate(outputs)})


def _weight_positions(examples: Sequence[Any]) -> list[int]:
    """The positions of the parameters and buffers that the graph only reads."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    written = {position for position, info in enumerate(metadata.input_info) if info.mutates_data}
    return [
        position
        for position, x in enumerate(examples)
        if position in metadata.static_input_indices
        and position not in written
        and torch.is_tensor(x)
        and x.is_cpu
        and x.layout == torch.strided
        and all(isinstance(size, int) for size in (*x.shape, *x.stride()))
    ]


def _written_inputs(count: int) -> dict[int, int]:
    """For each result that AOTAutograd copies into one of the `count` inputs, that input."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    if len(metadata.input_info) != count:  # A subclass has been taken apart into several inputs.
        return {}
    return {
        position: index
        for position, index in enumerate(metadata.mutated_inp_runtime_indices)
        if not metadata.input_info[index].mutates_metadata
    }


def _temporaries(module: torch.fx.GraphModule, written: Container[int]) -> set[str]:
    """The names of the results that are new values of inputs, and nothing else."""
    results = module.graph.output_node().args[0]
    nodes = [(n, node) for n, node in enumerate(results) if isinstance(node, torch.fx.Node)]
    kept = {base_of(node) for n, node in nodes if n not in written or base_of(node) is not node}
    return {node.name for _, node in nodes if node not in kept}


def _assumed_offsets(module: torch.fx.GraphModule) -> dict[int, int]:
    """The storage offsets of the inputs that `as_strided` reads. PyTorch does not guard them."""
    nodes = module.graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
    bases = {base_of(node) for node in nodes if len(node.args) > 3}
    placeholders = enumerate(module.graph.find_nodes(op="placeholder"))
    offsets = {n: node.meta["val"].storage_offset() for n, node in placeholders if node in bases}
    return {n: offset for n, offset in offsets.items() if isinstance(offset, int)}

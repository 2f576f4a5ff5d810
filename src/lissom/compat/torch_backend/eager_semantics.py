"""Corrects PyTorch where the graph that it traces would not mean what eager mode does."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dispatch.python import no_python_dispatcher
from torch._prims_common import is_contiguous_or_false
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from lissom.frontend.torch.operators import CONVERTERS
from lissom.frontend.torch.operators.strides import at_traced_sizes, memory_order

aten = torch.ops.aten
_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
_TRACED_WITH_OTHER_STRIDES = {
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_no_training,
    aten.channel_shuffle,
    aten.copysign,
    aten.div,
    aten.floor_divide,
    aten.heaviside,
    aten.log_sigmoid_forward,
    aten.logaddexp,
    aten.logical_and,
    aten.logical_or,
    aten.logical_xor,
    aten.max_unpool2d,
    aten.nll_loss2d_forward,
    aten.reflection_pad3d,
    aten.replication_pad3d,
    aten.xlogy,
}
"""Their meta functions or decompositions order the axes unlike their CPU kernels."""


@contextlib.contextmanager
def eager_semantics() -> Iterator[None]:
    """PyTorch traces some operators with Python kernels that differ from eager mode's.

    Dropout's copies its input where eager mode returns it, and those of `interpolate` read other
    pixels. They are replaced within this context, which Dynamo enters under its own lock.
    """
    replacements: dict[Any, Callable[..., Any] | None] = {aten.dropout.default: _dropout}
    for name in CONVERTERS:
        if "upsample_" in name and name.endswith(".vec"):
            packet = getattr(aten, name.removesuffix(".vec"))
            replacements[packet.vec] = functools.partial(_upsample, packet.default)
            replacements[packet.default] = None
    originals = {op: dict(op.py_kernels) for op in replacements}
    try:
        for op, kernel in replacements.items():
            others = {key: f for key, f in op.py_kernels.items() if key not in _KEYS}
            _install(op, others | (dict.fromkeys(_KEYS, kernel) if kernel else {}))
        with _EagerStrides():
            yield
    finally:
        for op, kernels in originals.items():
            _install(op, kernels)


def _install(op: Any, kernels: dict[Any, Callable[..., Any]]) -> None:
    op.py_kernels = kernels
    op._dispatch_cache.clear()


def _dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    return aten.native_dropout(x, p, train)[0] if train and p != 0 else x


def _upsample(op: Any, x: torch.Tensor, sizes: Any, *options: Any) -> torch.Tensor:
    *corners, scales = options
    sizes = upsample_compute_output_size(x.shape, sizes, scales)
    if statically_known_true(x.shape[0] == 0):  # The meta functions fail on an empty batch.
        return x.new_empty([*x.shape[:2], *sizes])
    return op(x, sizes, *corners, *scales or ())


class _EagerStrides(TorchDispatchMode):  # type: ignore[misc]
    """Strides decide whether a later `reshape` copies, and the caller sees those of results."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, x = kwargs or {}, args[0] if args else None
        if isinstance(out := kwargs.get("out"), FunctionalTensor):
            return _write_out(out, op, args, kwargs)
        if not (isinstance(op, torch._ops.OpOverload) and isinstance(x, FunctionalTensor)):
            return op(*args, **kwargs)
        if _writes_elements(op) and not is_contiguous_or_false(x):
            # Otherwise `x.triu_()` would become `x = x.triu()`, which is contiguous.
            return x.copy_(op(x.clone(), *args[1:], **kwargs))
        result = op(*args, **kwargs)
        if op.overloadpacket not in _TRACED_WITH_OTHER_STRIDES or op._schema.is_mutable:
            return result
        if isinstance(result, tuple):
            return _as_in_eager_mode(result[0], op, args, kwargs), *result[1:]
        return _as_in_eager_mode(result, op, args, kwargs)


def _writes_elements(op: Any) -> bool:
    # Older releases have no `Tag.inplace`. Such an operator writes to its first argument.
    first = next(iter(op._schema.arguments), None)
    is_in_place = first and first.is_write and not first.kwarg_only and op._opname.endswith("_")
    return bool(is_in_place) and torch.Tag.inplace_view not in op.tags and op != aten.copy_.default


def _write_out(out: torch.Tensor, op: Any, args: Any, kwargs: Any) -> Any:
    """`out` keeps its strides, unless it must be resized."""
    result = op(*args, **kwargs | {"out": out.clone()})
    if torch.is_tensor(result) and statically_known_true(sym_eq(result.shape, out.shape)):
        return out.copy_(result)
    return op(*args, **kwargs)


def _as_in_eager_mode(result: torch.Tensor, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
    """`result` with the order of axes that the real kernel gives, when it runs on zeros."""
    tensors = [x for x in tree_leaves(args) if torch.is_tensor(x)]
    if all(map(is_contiguous_or_false, tensors)) or not result.is_cpu:
        return result
    with _disable_current_modes(), no_python_dispatcher():
        try:
            real = tree_leaves(op(*tree_map(_zeros_like, args), **kwargs))[0]
        except RuntimeError:  # Zeros are no valid input, as for an integer division.
            return result
        if real.stride() == at_traced_sizes(result).stride():
            return result
    options = {"dtype": result.dtype, "device": "cpu"}
    return torch.empty_permuted(result.shape, memory_order(real), **options).copy_(result)


def _zeros_like(traced: Any) -> Any:
    if isinstance(traced, torch.SymInt | torch.SymFloat):
        return traced.node.hint
    return at_traced_sizes(traced, "cpu").zero_() if torch.is_tensor(traced) else traced

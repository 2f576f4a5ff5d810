"""Runs a program through Lissom, and compares all that a caller can see with eager mode."""

import contextlib
import itertools
import warnings

import torch
from torch.overrides import TorchFunctionMode

import lissom
from fuzz_torch.program import load
from lissom.compat.torch_backend import compile_graph
from support.torch_programs import as_torch, exported, vm_for

_FACTOR = 10
"""How much further from the float64 result than eager mode's Lissom's may be."""
_FLOOR = 2e-5
"""The bound on the error of Lissom's sums, here relative to a result's largest element."""
_EPSILON = torch.finfo(torch.float32).eps


class UntraceableError(Exception):
    """PyTorch failed on the program before Lissom saw it."""


class _InFloat64(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widened(x):
            return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

        kwargs = {name: widened(x) for name, x in (kwargs or {}).items()}
        if function is torch.Tensor.to and len(args) > 1:
            kwargs["copy"] = True  # Programs write a cast that does nothing as `to(dtype=...)`.
        return function(*map(widened, args), **kwargs)


@contextlib.contextmanager
def _float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def _nudged(x):
    """Off by up to one rounding error of float32. Equal elements stay equal."""
    x = x.double()
    return x * (1 + _EPSILON * torch.sin(x.nan_to_num(0, 0, 0) * 1e9))


def _reference(text, sizes, convert):
    module = load(text, convert)
    inputs = module.inputs(*sizes)
    with _float64_by_default(), _InFloat64():
        return [*module.program(*inputs), *inputs]


def _largest(x):
    return x.abs().nan_to_num(0, 0, 0).max().item() if x.numel() else 0


def _assert_accurate(got, eager, precise, nudged):
    """The floor includes the effect of nudged inputs, as eager mode may be exact by luck."""
    info, rounded = torch.finfo(eager.dtype), precise.to(eager.dtype)
    got, eager, precise = got.double(), eager.double(), precise.double()
    floor = max(_FLOOR, 4 * info.eps) * max(_largest(precise), info.tiny)
    allowed = _FACTOR * max(_largest(eager - precise), _largest(nudged - precise)) + floor
    right = torch.isclose(got, precise, 0, allowed, equal_nan=True)
    right |= torch.isclose(got, eager, 0, 0, equal_nan=True)
    # Where eager mode's intermediate results overflow, it sets no standard.
    right |= ~torch.isclose(eager, rounded.double(), 0, 1e300, equal_nan=True)
    assert right.all(), (
        f"{(~right).sum()} of {right.numel()} elements are off by more than {allowed:.3g}: "
        f"{got[~right][:3].tolist()}, but {eager[~right][:3].tolist()} in eager mode and "
        f"{precise[~right][:3].tolist()} in float64"
    )


def _strides(x):
    """Only those that decide where an element lies."""
    return [step for step, n in zip(x.stride(), x.shape, strict=True) if n > 1 and x.numel()]


def _aliases(tensors):
    """The pairs that share memory, and how many bytes apart they start."""
    return [
        (m, n, (a.storage_offset() - b.storage_offset()) * a.itemsize)
        for (m, a), (n, b) in itertools.combinations(enumerate(tensors), 2)
        if a.numel() and b.numel() and a.untyped_storage()._cdata == b.untyped_storage()._cdata
    ]


def _compare(text, module, sizes, seen):
    """`seen` are the results, and then the arguments after the call."""
    inputs = module.inputs(*sizes)
    expected = [*module.program(*inputs), *inputs]
    references = [_reference(text, sizes, convert) for convert in (torch.Tensor.double, _nudged)]
    for n, (got, eager, *precise) in enumerate(zip(seen, expected, *references, strict=True)):
        try:
            assert (got.dtype, got.shape) == (eager.dtype, eager.shape), (
                f"{got.dtype} {got.shape}, but {eager.dtype} {eager.shape} in eager mode"
            )
            if n in module.EXACT or not eager.is_floating_point():
                torch.testing.assert_close(got, eager, rtol=0, atol=0, equal_nan=True)
            else:
                _assert_accurate(got, eager, *precise)
            if module.WAY == "compile":
                assert _strides(got) == _strides(eager), (
                    f"strides {got.stride()}, but {eager.stride()} in eager mode"
                )
        except AssertionError as error:
            raise AssertionError(f"value {n} at sizes {sizes}: {error}") from None
    if module.WAY == "compile":
        assert _aliases(seen) == _aliases(expected), (
            f"aliases {_aliases(seen)}, but {_aliases(expected)} in eager mode"
        )


def _through_compile(module, backend):
    torch.compiler.reset()
    fast = torch.compile(module.program, backend=backend)
    for sizes in module.SIZES:
        inputs = module.inputs(*sizes)
        for x, axes in zip(inputs, module.DYNAMIC, strict=True):
            torch._dynamo.maybe_mark_dynamic(x, axes)
        try:
            yield sizes, [*fast(*inputs), *inputs]
        except torch._dynamo.exc.TorchRuntimeError as error:
            raise UntraceableError from error


def _through_export(module):
    dynamic = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in module.DYNAMIC]
    try:
        program = exported(module.program, *module.inputs(*module.SIZES[0]), dynamic=dynamic)
    except Exception as error:
        raise UntraceableError from error
    vm = vm_for(program)
    for sizes in module.SIZES:
        inputs = module.inputs(*sizes)
        try:
            results = as_torch(vm.run(*inputs))
        except (lissom.InputError, lissom.ExecutionError):
            # A program may be refused at sizes that it was not traced for.
            if sizes == module.SIZES[0]:
                raise
        else:
            yield sizes, [*results, *inputs]


def check(text, backend=compile_graph):
    module = load(text)
    calls = (
        _through_compile(module, backend) if module.WAY == "compile" else _through_export(module)
    )
    mode = torch.inference_mode if module.INFERENCE_MODE else torch.no_grad
    with mode(), warnings.catch_warnings(action="ignore"):
        # Otherwise a graph that fell back on PyTorch would pass.
        warnings.filterwarnings("error", ".*Lissom")
        # The backend takes an unused view of such an input for a write, to be safe.
        warnings.filterwarnings("ignore", ".*float64 input of rank 0")
        for sizes, seen in calls:
            _compare(text, module, sizes, seen)

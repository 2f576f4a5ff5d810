"""Exports functions of tensors, and compares compiled results with eager PyTorch's."""

import warnings

import pytest
import torch
from torch.utils._pytree import tree_leaves

import lissom
from lissom.frontend.torch.dtypes import from_array


def needs_torch(release, fault):
    """Skips a test in which an earlier PyTorch fails by itself."""
    return pytest.mark.skipif(torch.__version__ < release, reason=f"this PyTorch {fault}")


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def exported(model, *examples, dynamic=None, **keywords):
    module = model if isinstance(model, torch.nn.Module) else Wrapper(model)
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(module, examples, keywords, dynamic_shapes=dynamic)


def vm_for(program, **options):
    return lissom.VirtualMachine(lissom.compile(program, **options))


def as_torch(results):
    return [from_array(result.numpy()) for result in tree_leaves(results)]


def assert_same(results, expected, tolerance=1e-5):
    """Dtypes and shapes must agree too. Python's numbers are int64, float64 or bool."""
    leaves = [x for x in tree_leaves(expected) if x is not None]
    for result, x in zip(results, leaves, strict=True):
        wanted = x if torch.is_tensor(x) else torch.tensor(x, dtype=type(x))
        slack = 0
        if wanted.is_floating_point():
            slack = max(tolerance, 2 * torch.finfo(wanted.dtype).eps)
        torch.testing.assert_close(result, wanted, rtol=slack, atol=slack, equal_nan=True)


def assert_like_eager(vm, model, *inputs, **keywords):
    results = as_torch(vm.run(*tree_leaves(inputs), **keywords))
    with torch.no_grad():
        assert_same(results, model(*inputs, **keywords))

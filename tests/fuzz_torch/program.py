"""A test program is Python text that holds all that is needed to run it again.

It defines `program`, `inputs` (a function of the sizes) and these settings:

- `WAY`: "compile" or "export".
- `SIZES`: the arguments of `inputs` for each call. The first call is the one that is traced.
- `DYNAMIC`: for each input, the axes that are traced as dynamic.
- `EXACT`: the positions of the results that involve no arithmetic, and must equal eager mode's.
- `INFERENCE_MODE`: whether it runs under `torch.inference_mode`, or else `torch.no_grad`.
"""

import math
from types import SimpleNamespace

import torch

KINDS = ["normal"] * 5 + ["outliers", "large", "tiny", "offset", "flat", "whole", "nan", "inf"]
LAYOUTS = ["dense"] * 4 + ["reversed", "channels last", "sliced"]


def _elements(shape, kind, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(shape, generator=generator, dtype=torch.float64)
    rare = torch.rand(shape, generator=generator, dtype=torch.float64) < 1.5 / max(x.numel(), 8)
    match kind:
        case "outliers":
            return x.where(~rare, x * 5000)
        case "nan" | "inf":
            return x.where(~rare, x * float(kind))
        case "flat":
            return (x[..., :1] if shape else x).expand(shape) * 100
        case "whole":
            return (x * 3).round()
        case "offset":
            return x + 100
    return x * {"normal": 1, "large": 300, "tiny": 1e-4}[kind]


def data(shape, dtype, kind, layout, seed, convert=None):
    x = _elements(shape, kind, seed).to(dtype)
    if convert is not None and x.is_floating_point():
        x = convert(x)
    if layout == "sliced":
        return x.new_zeros([n + 2 for n in shape])[(*[slice(1, -1)] * x.ndim, ...)].copy_(x)
    order = list(range(x.ndim))
    if layout == "reversed":
        order.reverse()
    elif layout == "channels last":
        order = [*order[:1], *order[2:], *order[1:2]]
    return torch.empty_permuted(shape, order, dtype=x.dtype).copy_(x)


def load(text, convert=None):
    """The names that `text` defines. `convert` is applied to its floating-point data."""
    names = {
        "__name__": __name__,
        "torch": torch,
        "F": torch.nn.functional,
        "math": math,
        "data": lambda *arguments: data(*arguments, convert),
    }
    exec(text, names)
    return SimpleNamespace(**names)

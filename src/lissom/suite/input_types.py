"""A tensor's type as text: `f32[batch, 3, 224, 224]`, or as IREE writes it, `1x3x224x224xf32`."""

import re
from typing import Any

import numpy as np

from lissom.errors import Error
from lissom.suite.choices import pick

_BRACKETS = re.compile(r"(?P<dtype>\w+)\s*\[(?P<dims>[\w\s,?]*)\]")
_CROSSES = re.compile(r"(?P<dims>(?:(?:\d+|\?)x)*)(?P<dtype>[a-z]\w*)", re.IGNORECASE)
_DTYPES = {
    "bool": "bool",
    "i1": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"{prefix}{bits}": f"uint{bits}" for prefix in ("u", "ui") for bits in (8, 16, 32, 64)},
}


def canonical_type(text: str) -> str:
    dtype, shape = parse_type(text)
    name = next(name for name, spelled in _DTYPES.items() if spelled == dtype.name)
    return f"{name}[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def parse_type(text: str) -> tuple[np.dtype[Any], tuple[int | str | None, ...]]:
    if match := _BRACKETS.fullmatch(text.strip()):
        dims = [dim.strip() for dim in match["dims"].split(",")]
    elif match := _CROSSES.fullmatch(text.strip()):
        dims = match["dims"].lower().split("x")
    else:
        raise Error(f"{text!r} is not a type such as 'f32[batch, 4]' or '1x4xf32'")
    shape = (None if dim == "?" else int(dim) if dim.isdecimal() else dim for dim in dims if dim)
    return np.dtype(_DTYPES[pick("dtype", match["dtype"], _DTYPES)]), tuple(shape)

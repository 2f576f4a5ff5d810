"""An executable's functions and kernel calls as JSON."""

import json

from lissom import _core
from lissom.errors import LoadError
from lissom.runtime.program import LayoutKind


def graph_json(module: _core.Module) -> str:
    kernels, sites, layouts = module.kernels(), module.sites(), module.layouts()

    def value(name: str, layout: int) -> dict[str, object]:
        kind, dtype, shape, _ = layouts[layout]
        if kind == LayoutKind.TENSOR:
            return {"name": name, "dtype": _core.DTYPES[dtype], "shape": shape}
        return {"name": name, "type": module.type_text(layout)}

    def call(instruction: int, site: int, *operands: tuple[str, ...]) -> dict[str, object]:
        kernel, nodes, details = sites[site]
        return {
            "instruction": instruction,
            "kernel": kernels[kernel][0],
            "device": kernels[kernel][-1],
            **dict(zip(("inputs", "outputs", "sizes"), operands, strict=True)),
            "nodes": nodes,
            "details": _parse_details(details),
        }

    functions = [
        {
            "name": name,
            "public": public,
            "params": [value(*entry) for entry in params],
            "results": [value(*entry) for entry in results],
            "calls": [call(*entry) for entry in module.kernel_calls(index)],
        }
        for index, (name, public, params, results) in enumerate(module.functions())
    ]
    return json.dumps({"target": module.target(), "functions": functions}, indent=2)


def _parse_details(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        raise LoadError(f"the details of a call site are not JSON: {text!r:.60}") from None

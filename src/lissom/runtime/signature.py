"""The parameter and result types of functions, for the tools that generate or show values."""

from dataclasses import dataclass

from lissom import _core
from lissom.runtime import dtypes
from lissom.runtime.executable import Executable
from lissom.runtime.program import (
    DataLayout,
    Layout,
    LayoutKind,
    Parameter,
    StringLayout,
    TensorLayout,
    TupleLayout,
    UnionLayout,
    Variant,
)


@dataclass(frozen=True, slots=True)
class Signature:
    """As in a `Program`, a tensor has its dtype and shape, and any other value a layout."""

    params: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    layouts: tuple[Layout, ...]
    _module: _core.Module

    def parameter(self, name: str, layout: int) -> Parameter:
        return _parameter(name, layout, self.layouts)

    def type_text(self, layout: int) -> str:
        """As the disassembly spells it: `(str, list[int64[]])` or `Leaf | Node`."""
        return self._module.type_text(layout)


def signature(exe: Executable, func_name: str = "main") -> Signature:
    module = exe._module
    layouts = tuple(_layout(*entry) for entry in module.layouts())
    _, _, params, results = module.functions()[exe._function_index(func_name)]
    return Signature(
        tuple(_parameter(*entry, layouts) for entry in params),
        tuple(_parameter(*entry, layouts) for entry in results),
        layouts,
        module,
    )


def data_declarations(exe: Executable) -> tuple[str, ...]:
    """A line for each variant of a data type."""
    return exe._module.data_declarations()


def _parameter(name: str, index: int, layouts: tuple[Layout, ...]) -> Parameter:
    layout = layouts[index]
    if isinstance(layout, TensorLayout):
        return Parameter(name, layout.dtype, layout.shape)
    return Parameter(name, layout=index)


def _layout(
    kind: int,
    dtype: int,
    shape: tuple[int | str | None, ...],
    variants: tuple[tuple[int, str, tuple[tuple[str, int], ...]], ...],
) -> Layout:
    match kind:
        case LayoutKind.TENSOR:
            return TensorLayout(dtypes.from_code(dtype), shape)
        case LayoutKind.STRING:
            return StringLayout()
        case LayoutKind.TUPLE:
            ((_, _, fields),) = variants
            return TupleLayout(tuple(layout for _, layout in fields))
        case LayoutKind.UNION:
            return UnionLayout(
                tuple((tag, tuple(layout for _, layout in fields)) for tag, _, fields in variants)
            )
    return DataLayout(tuple(Variant(*entry) for entry in variants), kind == LayoutKind.LIST)

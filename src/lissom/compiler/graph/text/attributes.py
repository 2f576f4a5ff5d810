"""The text of operators' attributes and of layouts, from their dataclass fields alone."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Container
from typing import Any

import numpy as np

from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.text.constants import ConstantTable, float_text
from lissom.compiler.graph.text.names import unreserved
from lissom.compiler.graph.text.sizes import SymbolTable
from lissom.compiler.graph.types import Type
from lissom.compiler.loop.scalar import dtype_name
from lissom.compiler.sym import Expr


class AttributePrinter:
    def __init__(self, symbols: SymbolTable, constants: ConstantTable) -> None:
        self._symbols, self._constants = symbols, constants

    def fields(self, record: Any, omitted: Container[str] = ()) -> list[str]:
        """`name=value` for each field that differs from its default."""
        texts = []
        for field in dataclasses.fields(record):
            if field.repr and field.name not in omitted:
                text = self._field(field, getattr(record, field.name))
                # The texts are compared, since -0.0 == 0.
                has_default = field.default is not dataclasses.MISSING
                if not has_default or text != self._field(field, field.default):
                    texts.append(f"{field.name}={text}")
        return texts

    def _field(self, field: dataclasses.Field[Any], item: object) -> str:
        return str(bool(item)) if field.type in (bool, "bool") else self.text(item)

    def text(self, item: object) -> str:
        if isinstance(item, Type):
            return self._symbols.type_text(item)
        match item:
            case np.generic():
                return self.text(item.item())
            case enum.Enum():
                return unreserved(item.name.lower())
            case None | str():
                return repr(item)
            case int() | Expr():
                return self._symbols.size_text(item)
            case float():
                return float_text(item)
            case tuple():
                return f"[{', '.join(map(self.text, item))}]"
            case np.dtype():
                return dtype_name(item)
            case Data():
                return self._constants.text(item)
        return f"{type(item).__name__}({', '.join(self.fields(item))})"

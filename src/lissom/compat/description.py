"""What a session tells of its model, as plain data that the cache can keep."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

Size: TypeAlias = int | str | None

NO_VERSION = 2**63 - 1
STRING_TYPE = 8
"""ONNX's code."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[Size]
    """Empty for a scalar and for an unknown rank, which ONNX Runtime does not tell apart."""


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = NO_VERSION


class DeclaredValue(NamedTuple):
    """A tensor, a map, or a sequence of either, which may be optional."""

    name: str
    type: str
    """As ONNX spells it."""
    shape: list[Size]
    """That of the tensor, or of each one in a sequence."""
    has_rank: bool
    element_type: int
    """ONNX's code."""
    dtype: int | None
    """The runtime's code, or None if it has no such dtype."""
    is_sequence: bool = False
    is_optional: bool = False
    is_map: bool = False

    @property
    def is_tensor(self) -> bool:
        return not (self.is_sequence or self.is_optional or self.is_map)

    @property
    def holds_strings(self) -> bool:
        return self.element_type == STRING_TYPE

    def node_arg(self) -> NodeArg:
        return NodeArg(
            self.name, self.type, [] if self.is_sequence or self.is_map else [*self.shape]
        )


class Description(NamedTuple):
    inputs: dict[str, DeclaredValue]
    required: list[str]
    """The inputs without a default. An optional that a feed leaves out is empty."""
    overridable: list[str]
    output_names: list[str]
    metadata: ModelMetadata
    squeezes_all: bool = False
    """Whether there is a Squeeze without axes, whose result's rank depends on the sizes."""

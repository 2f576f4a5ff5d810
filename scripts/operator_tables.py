"""Prints the lists of supported operators, from the tables of converters."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable

import onnx

from lissom.frontend.onnx.registry import all_converters
from lissom.frontend.onnx.resolver import OLDEST_OPSET, REVIEWED_OPSET, operator_schema


def onnx_operators() -> None:
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= REVIEWED_OPSET:
            versions[schema.name].add(schema.since_version)
    newest = {"": REVIEWED_OPSET}
    standard = {name for name in versions if operator_schema(onnx.NodeProto(op_type=name), newest)}
    print(f"\n## Opsets {OLDEST_OPSET} to {REVIEWED_OPSET}\n\n| operator | versions |\n|---|---|")
    for name in sorted(standard):
        print(f"| {name} | {_in_use(versions[name])} |")
    unofficial = (name for domain, name in all_converters() if not domain and name not in versions)
    _section("Without a domain, outside the standard", sorted(unofficial))
    for domain in sorted({domain for domain, _ in all_converters()} - {""}):
        _section(domain, sorted(name for other, name in all_converters() if other == domain))
    _section("Not supported", sorted(versions.keys() - standard))


def torch_operators() -> None:
    from lissom.frontend.torch import operators, registry

    _section("Converted", _aten_names(operators.CONVERTERS))
    _section("Converted for complex numbers", _aten_names(registry.COMPLEX_CONVERTERS))


def _in_use(versions: set[int]) -> str:
    oldest = max((version for version in versions if version <= OLDEST_OPSET), default=0)
    return ", ".join(str(version) for version in sorted(versions) if version >= oldest)


def _aten_names(overloads: Iterable[str]) -> list[str]:
    names = {name.partition(".")[0].removeprefix("higher_order::") for name in overloads}
    ordered = sorted(names, key=lambda name: (name.strip("_"), name))
    return [f"`{name}`" for name in ordered if "::" not in name]


def _section(title: str, names: Iterable[str]) -> None:
    print(f"\n## {title}\n\n{textwrap.fill(', '.join(names) + '.', 100)}")

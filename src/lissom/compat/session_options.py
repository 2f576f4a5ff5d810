"""Reads those of ONNX Runtime's `SessionOptions` that change what a model computes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from lissom.compat import ort_introspection
from lissom.compat.ort_introspection import RawTensor, Stub, Stubs
from lissom.errors import Error

_REFUSED_ENTRIES: Mapping[str, tuple[str, str]] = {
    "session.gqa_value_layout": ("BNSH", "the caches have the model's own layout"),
    "session.disable_cpu_ep_fallback": ("0", "the model runs on the CPU"),
    "session.load_model_format": ("ONNX", "only ONNX files are read"),
    "session.compile_only": ("0", "use lissom.compile and lissom.save"),
    "ep.context_enable": ("0", "use lissom.compile and lissom.save"),
    "session.collect_node_memory_stats_to_file": ("", "use lissom.VirtualMachineProfiler"),
}
"""For each key, the only accepted value, and the advice to give for any other."""


class Overrides(NamedTuple):
    """What options change in a model, by name."""

    weights: dict[str, RawTensor]
    shapes: dict[str, list[object]]


def check_keywords(subject: str, given: Collection[str], harmless: Collection[str] = ()) -> None:
    if unknown := [name for name in given if name not in harmless]:
        raise Error(
            f"{subject} has no keyword {unknown[0]!r}: remove it, or use lissom.compile and a "
            "VirtualMachine, which have more options"
        )


def threads_of(options: object) -> int | None:
    if options is None:
        return None
    count = getattr(options, "intra_op_num_threads", None)
    if not isinstance(count, Integral):
        raise Error(f"sess_options must be an onnxruntime.SessionOptions, not {options!r:.60}")
    return int(count) if int(count) > 0 else None


def read_overrides(options: object, make_stubs: Callable[[], Stubs]) -> Overrides:
    if not ort_introspection.is_instance(options, "SessionOptions"):
        return Overrides({}, {})
    for key, (accepted, advice) in _REFUSED_ENTRIES.items():
        if (value := _entry(options, key)) not in ("", accepted):
            raise Error(f"the session's entry {key}={value} is not supported: {advice}")
    stubs = make_stubs()
    # With `add_external_initializers`, a model without those initializers fails to load. With an
    # in-memory file or a data folder, a model loads although its data file is not beside it.
    has_external_data = stubs.data_files and (
        not _loads(options, stubs.empty) or any(_loads(options, x) for x in stubs.data_files)
    )
    try:
        stub = stubs.with_external_data if has_external_data else stubs.placeholders
        shapes, weights = ort_introspection.load(options, stub)
    except ort_introspection.OrtError as error:
        raise Error(
            "cannot use sess_options. If they give external data, they must give all of the "
            f"model's, with its names, shapes and dtypes. ONNX Runtime says: {error}"
        ) from None
    return Overrides(weights, {name: x for name, x in shapes.items() if x != stubs.shapes[name]})


def _entry(options: Any, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:  # The entry is not set.
        return ""


def _loads(options: object, stub: Stub) -> bool:
    try:
        ort_introspection.load(options, stub)
    except ort_introspection.OrtError:
        return False
    return True

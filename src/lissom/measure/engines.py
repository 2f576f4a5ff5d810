"""Lissom and its peers, each as the function that a user would call: arrays in, arrays out."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lissom.errors import Error
from lissom.measure.comparison import relative_error
from lissom.measure.leaves import arrays_in
from lissom.runtime.inputs import Array
from lissom.runtime.tensor import Tensor
from lissom.runtime.vm import VirtualMachine
from lissom.substitution.original import import_original

Inputs: TypeAlias = dict[str, Array]
Engine: TypeAlias = Callable[[Inputs], list[Array]]

LISSOM = "lissom"
REFERENCE = "onnxruntime"
"""The engine whose outputs define the error of the others."""

TITLES: Mapping[str, str] = {LISSOM: "Lissom", REFERENCE: "ONNX Runtime", "openvino": "OpenVINO"}


def lissom_engine(vm: VirtualMachine, func_name: str = "main", unread: int = 0) -> Engine:
    """It gives the tensors and maps among the outputs. The last `unread` are not converted."""
    function = vm[func_name]

    def run(inputs: Inputs) -> list[Array]:
        result = function(inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        kept: list[Any] = [x for x in outputs if isinstance(x, Tensor) or _is_glued(x)]
        count = len(kept) - unread
        return [x.numpy() if isinstance(x, Tensor) else x for x in kept[:count]] + kept[count:]

    return run


def _is_glued(output: object) -> bool:
    """Whether it is an array of strings, a dict or a list of dicts."""
    first = output[0] if isinstance(output, list) and output else output
    return isinstance(output, np.ndarray) or isinstance(first, dict)


def carried_inputs(calls: Sequence[Inputs]) -> list[str]:
    """The inputs that only the first call has, such as a decoder's cache."""
    later = {name for inputs in calls[1:] for name in inputs}
    return [name for name in calls[0] if name not in later] if len(calls) > 1 else []


class StatefulEngine:
    """Feeds an engine's last outputs back as the inputs `names`, and gives only the others."""

    def __init__(self, engine: Engine, names: Sequence[str]) -> None:
        self._engine, self._names = engine, names
        self.state: Inputs = {}

    def __call__(self, inputs: Inputs) -> list[Array]:
        outputs = self._engine(self.state | inputs)
        if (count := len(outputs) - len(self._names)) < 0:
            raise Error(f"later calls lack {len(self._names)} inputs, more than there are outputs")
        self.state = dict(zip(self._names, outputs[count:], strict=True))
        return outputs[:count]


def in_sequence(engine: Engine, calls: Sequence[Inputs]) -> Engine:
    """An engine that makes `calls` in order, and carries any state from each to the next."""
    return StatefulEngine(engine, names) if (names := carried_inputs(calls)) else engine


def lissom_in_sequence(vm: VirtualMachine, func_name: str, calls: Sequence[Inputs]) -> Engine:
    return in_sequence(lissom_engine(vm, func_name, len(carried_inputs(calls))), calls)


def engine_errors(engines: Mapping[str, Engine], inputs: Inputs) -> dict[str, float]:
    """Each engine's error against the reference, or nothing if that is not among them."""
    if REFERENCE not in engines:
        return {}
    outputs = {name: arrays_in(engine(inputs)) for name, engine in engines.items()}
    expected = arrays_in(engines[REFERENCE](inputs))
    return {name: relative_error(arrays, expected) for name, arrays in outputs.items()}


def parse_peers(names: str) -> list[str]:
    """The peers in a comma-separated list, each checked to be known and installed."""
    peers = list(dict.fromkeys(filter(None, (name.strip().lower() for name in names.split(",")))))
    for peer in peers:
        if peer not in _PEERS:
            raise Error(f"there is no engine named {peer!r}; choose from {', '.join(_PEERS)}")
        import_peer(peer)
    return peers


def peer_engine(peer: str, model: Path, threads: int, precision: str = "f32") -> Engine:
    """Loads an ONNX file into another engine, set up for low latency."""
    module = import_peer(peer)
    try:
        engine = _PEERS[peer](module, model, threads, peer_precision(peer, precision))
    except Exception as error:  # the peers' exceptions share no narrower base
        raise Error(f"{TITLES[peer]} cannot load the model: {error}") from error

    def run(inputs: Inputs) -> list[Array]:
        try:
            return engine(inputs)
        except Exception as error:
            raise Error(f"{TITLES[peer]} cannot run the model: {error}") from error

    return run


def peer_precision(peer: str, precision: str) -> str:
    """The only lower precision that any peer offers as a setting is OpenVINO's bf16."""
    return "bf16" if (peer, precision.lower()) == ("openvino", "bf16") else "f32"


def import_peer(peer: str) -> Any:
    """Imports a peer's package with its usage reports turned off."""
    # None makes an import fail, and OpenVINO then uses a silent stand-in.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    try:
        return import_original() if peer == REFERENCE else importlib.import_module(peer)
    except ImportError as error:
        raise Error(f"{TITLES[peer]} is not installed: run 'pip install {peer}'") from error


def _onnxruntime(onnxruntime: Any, model: Path, threads: int, _precision: str) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions anyway
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def openvino_settings(threads: int, precision: str) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": precision,  # it would pick bf16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or it may get fewer threads than the others
        "ENABLE_CPU_PINNING": False,  # or it binds the calling thread, which all engines share
    }


def _openvino(openvino: Any, model: Path, threads: int, precision: str) -> Engine:
    settings = openvino_settings(threads, precision)
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())


_PEERS: Mapping[str, Callable[[Any, Path, int, str], Engine]] = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
}

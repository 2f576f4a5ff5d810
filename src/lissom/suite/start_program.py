"""The program whose start is measured: it imports an engine, opens a model and makes one call.

It is run as a script, and imports nothing that a user's program would not, so it shares no code
with the rest of Lissom. Its one argument is a file that holds a request, and then gets the answer.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def launch(_parent: object, file: str) -> None:
    """Replaces a `Child`, which has imported its share of Lissom, with a new interpreter."""
    os.execv(sys.executable, [sys.executable, "-P", __file__, file])


def _session(request: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    tool = request["tool"]
    engine = importlib.import_module("lissom.onnxruntime" if tool == "lissom" else tool)
    options = engine.SessionOptions()
    options.intra_op_num_threads = request["threads"]
    session = engine.InferenceSession(
        request["model"], options, providers=["CPUExecutionProvider"], **request["options"]
    )
    return list(session.run(None, inputs))


def _openvino(request: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None  # It then uses a silent stand-in.
    import openvino

    model = openvino.Core().compile_model(request["model"], "CPU", request["options"])
    return list(model.create_infer_request().infer(inputs, share_inputs=True).to_tuple())


def _virtual_machine(request: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    import lissom

    if request["interface"] == "load":
        exe = lissom.load(request["model"])
    else:
        exe = lissom.compile(request["model"], **request["options"])
    device = lissom.Device(*request["device"])
    vm = lissom.VirtualMachine(exe, device, request["allocator"], threads=request["threads"])
    result = vm.invoke(request["function"], inputs)
    return [x.numpy() for x in (result if isinstance(result, tuple) else (result,))]


def _torch(request: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    import torch

    torch.set_num_threads(request["threads"])
    tensors = {name: torch.from_numpy(x) for name, x in inputs.items()}
    if is_exported := request["model"].lower().endswith(".pt2"):
        model = torch.export.load(request["model"]).module()
    else:
        import transformers

        folder, _, kind = request["model"].rpartition(":")
        model = getattr(transformers, kind).from_pretrained(folder)
    if request["tool"] == "lissom":
        model = torch.compile(model, backend="lissom", options=request["options"] or None)
    with torch.inference_mode():
        result = model(*tensors.values()) if is_exported else model(**tensors)
    return [x.numpy() for x in torch.utils._pytree.tree_leaves(result)]


def _main(file: str) -> None:
    with open(file, "rb") as stream:  # noqa: PTH123
        request = pickle.load(stream)
    sys.path[:] = request["path"]
    programs = {"session": _session, "torch": _torch}
    program = programs.get(request["interface"], _virtual_machine)
    start = time.monotonic()
    inputs = pickle.loads(request["inputs"])
    outputs = (_openvino if request["tool"] == "openvino" else program)(request, inputs)
    seconds = time.monotonic() - start
    with open("/proc/self/status") as status:  # noqa: PTH123
        answer = seconds, status.read(), outputs
    with open(file, "wb") as stream:  # noqa: PTH123
        pickle.dump(answer, stream)


if __name__ == "__main__":
    _main(sys.argv[1])

"""The parts of ONNX Runtime's interface that Lissom lacks, each with the reason."""

from __future__ import annotations

import functools
from typing import NoReturn

from lissom.errors import Error, UnsupportedError
from lissom.onnxruntime.exceptions import failure, unsupported

_REWRITES = "it rewrites ONNX files, and is no part of inference"
_USE_BACKEND = "its classes wrap its own sessions. Use the functions of onnxruntime.backend"
SUBMODULES = {
    "quantization": f"{_REWRITES}. A session's precision='int8' quantises as it compiles",
    "transformers": f"{_REWRITES}. Lissom runs the files that it writes",
    "tools": _REWRITES,
    "training": "Lissom does not train models",
    "datasets": "Lissom ships no example models",
    "backend.backend": _USE_BACKEND,
    "backend.backend_rep": _USE_BACKEND,
    "capi._ld_preload": "it loads ONNX Runtime's native libraries",
    "capi.convert_npz_to_onnx_adapter": "it is a script. Use AdapterFormat",
    "capi.onnxruntime_collect_build_info": "it searches for CUDA's libraries",
    "capi.onnxruntime_validation": "it checks ONNX Runtime's own installation",
}
"""With all that lies below them, except for the files that this package has."""

_GROUPS = {
    "Lissom's compiled files come from lissom.compile and lissom.save": (
        "ModelCompiler OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo "
        "OrtCompiledModelCompatibility get_compatibility_info_from_model "
        "get_compatibility_info_from_model_bytes get_model_compatibility_for_ep_devices"
    ),
    "Lissom does not read model packages. Give a session the ONNX file": (
        "ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions"
    ),
    "ONNX Runtime's Python interface cannot make such a tensor either": "SparseBlockSparseView",
    "Lissom runs the whole model itself, on the CPU, and loads no execution providers": (
        "OrtSyncStream OrtDeviceEpIncompatibilityReason "
        "register_execution_provider_library unregister_execution_provider_library "
        "get_hardware_device_ep_incompatibility_details"
    ),
    "Lissom generates its kernels, and has no registry of them. onnx.defs has the schemas": (
        "get_all_operator_schema get_all_opkernel_def get_registered_ep_kernel_defs opkernel "
        "schemadef SessionObjectInitializer get_session_initializer"
    ),
    "it belongs to onnxruntime.quantization": (
        "pack_fp4_weights_for_cuda_moe_gemm quantize_matmul_2bits quantize_matmul_4bits "
        "quantize_matmul_8bits quantize_matmul_bnb4 quantize_qdq_matmul_2bits "
        "quantize_qdq_matmul_4bits"
    ),
}
NAMES = {name: reason for reason, names in _GROUPS.items() for name in names.split()}
"""Classes and functions."""


def _refusal(name: str) -> Error:
    return unsupported(f"ONNX Runtime's {name} is not supported: {NAMES[name]}")


class Refused(type):
    """A name that can be imported, and used in annotations, but raises an error if it is used."""

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise _refusal(cls.__name__)

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else _refusal(cls.__name__)


@functools.cache
def _placeholder(name: str) -> Refused:
    return Refused(name, (), {"__doc__": NAMES[name]})


def placeholder(name: str) -> Refused:
    """A module's `__getattr__`."""
    if name in SUBMODULES:
        message = f"onnxruntime.{name} needs ONNX Runtime itself: {SUBMODULES[name]}"
        raise failure(AttributeError, message, UnsupportedError)
    if name not in NAMES:
        raise AttributeError(f"Lissom's onnxruntime has no attribute {name!r}")
    return _placeholder(name)

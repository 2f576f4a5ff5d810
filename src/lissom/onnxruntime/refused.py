"""The parts of ONNX Runtime's interface that Lissom lacks, each with the reason."""

from __future__ import annotations

from typing import NoReturn

from lissom.errors import Error, UnsupportedError
from lissom.onnxruntime.exceptions import failure, unsupported

_REWRITES = "it rewrites ONNX files, and is no part of inference"
SUBMODULES = {
    "quantization": f"{_REWRITES}. A session's precision='int8' quantises as it compiles",
    "transformers": f"{_REWRITES}. Lissom runs the files that it writes",
    "tools": _REWRITES,
    "training": "Lissom does not train models",
    "datasets": "Lissom ships no example models",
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
    "Lissom has no sparse inputs or outputs. Pass dense arrays": (
        "SparseTensor SparseBlockSparseView SparseCooView SparseCsrView as_sparse_tensor "
        "ort_value_from_sparse_tensor"
    ),
    "Lissom runs the whole model itself, on the CPU, and loads no execution providers": (
        "OrtSyncStream OrtEpAssignedNode OrtEpAssignedSubgraph OrtDeviceEpIncompatibilityReason "
        "register_execution_provider_library unregister_execution_provider_library "
        "get_hardware_device_ep_incompatibility_details get_provider_graph_assignment_info"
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
"""Classes, functions and methods."""


def refusal(name: str) -> Error:
    return unsupported(f"ONNX Runtime's {name} is not supported: {NAMES[name]}")


def submodule_refusal(name: str) -> Error:
    """It is also what `import` and `hasattr` expect of something absent."""
    message = f"onnxruntime.{name} needs ONNX Runtime itself: {SUBMODULES[name]}"
    return failure(AttributeError, message, UnsupportedError)


class Refused(type):
    """A name that can be imported, and used in annotations, but raises an error if it is used."""

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise refusal(cls.__name__)

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else refusal(cls.__name__)


_PLACEHOLDERS = {name: Refused(name, (), {"__doc__": reason}) for name, reason in NAMES.items()}


def placeholder(name: str) -> Refused:
    """A module's `__getattr__`."""
    if name in SUBMODULES:
        raise submodule_refusal(name)
    if name not in _PLACEHOLDERS:
        raise AttributeError(f"Lissom's onnxruntime has no attribute {name!r}")
    return _PLACEHOLDERS[name]

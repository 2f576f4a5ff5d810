"""Conversions between the types that a session reports and those of NumPy and PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.onnxruntime import element_types
from lissom.onnxruntime.exceptions import failure
from lissom.onnxruntime.metadata import NodeArg
from lissom.onnxruntime.session import InferenceSession


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in element_types.TENSOR_TYPES:
            raise failure(ValueError, f"{ort_type} is not a known type of tensor", InputError)
        return element_types.TENSOR_TYPES[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return element_types.dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        import torch

        if (dtype := getattr(torch, np.dtype(numpy_type).name, None)) is None:
            raise failure(ValueError, f"PyTorch has no dtype for {numpy_type}", InputError)
        return dtype

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return element_types.dtype_named(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _type_map(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _type_map(ort_session, TypeHelper.ort_type_to_torch_type)

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _type_map(ort_session, TypeHelper.ort_type_to_onnx_type)


def _type_map(session: InferenceSession, convert: Any) -> dict[str, Any]:
    return {x.name: convert(x.type) for x in (*session.get_inputs(), *session.get_outputs())}


def _type_of(values: list[NodeArg], name: str) -> str:
    for value in values:
        if value.name == name:
            return value.type
    raise failure(ValueError, f"{name!r} is not among {[x.name for x in values]}", InputError)

"""The names of OpenCL targets, which the runtime and the compiler's back end share."""

from collections.abc import Mapping
from typing import Any

OPENCL = "opencl"
FP64 = "fp64"

DEFAULT_GROUP_ITEMS = 256
DEFAULT_LOCAL_KB = 32
"""Kernels stay within these limits even on a larger device, so one file runs on nearly all."""


def best_target(properties: Mapping[str, Any]) -> str:
    """The target for a device. Its `fp64` is optional: a file needs it only if a kernel uses it."""
    group = min(properties["group_items"], DEFAULT_GROUP_ITEMS)
    local = min(properties["local_bytes"] >> 10, DEFAULT_LOCAL_KB)
    return f"{OPENCL}+group{group}+local{local}" + f"+{FP64}?" * bool(properties[FP64])

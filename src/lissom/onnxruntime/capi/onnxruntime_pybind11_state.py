"""The names of ONNX Runtime's native module: the public ones, its exceptions and a few more."""

from lissom.onnxruntime.enums import ArenaExtendStrategy
from lissom.onnxruntime.exceptions import (  # noqa: F401
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from lissom.onnxruntime.exports import *  # noqa: F403
from lissom.onnxruntime.options import SessionOptions as get_default_session_options  # noqa: F401
from lissom.onnxruntime.providers import get_hardware_devices  # noqa: F401
from lissom.onnxruntime.refused import placeholder as __getattr__  # noqa: F401
from lissom.onnxruntime.sparse import SparseCooView, SparseCsrView  # noqa: F401
from lissom.onnxruntime.values import OrtValueVector  # noqa: F401

kNextPowerOfTwo, kSameAsRequested = ArenaExtendStrategy

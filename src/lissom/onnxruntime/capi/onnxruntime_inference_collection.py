"""Where ONNX Runtime defines its Python classes."""

from lissom.onnxruntime.devices import get_ort_device_type  # noqa: F401
from lissom.onnxruntime.exports import *  # noqa: F403
from lissom.onnxruntime.providers import check_and_normalize_provider_args  # noqa: F401
from lissom.onnxruntime.refused import placeholder as __getattr__  # noqa: F401
from lissom.onnxruntime.session import InferenceSession as Session  # noqa: F401

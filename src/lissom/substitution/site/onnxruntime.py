"""What `import onnxruntime` finds under `lissom exec`. Any version of Python may be running it."""

import importlib
import os
import sys
import warnings

try:
    from lissom.onnxruntime import install
except ImportError as error:
    warnings.warn(
        f"{sys.executable} cannot import Lissom ({error}), so it uses ONNX Runtime itself. "
        "Install Lissom in the program's environment.",
        stacklevel=2,
    )
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    del sys.modules[__name__]
    _replacement = importlib.import_module(__name__)
else:
    install()
    _replacement = sys.modules[__name__]


def __getattr__(name: str) -> object:
    """A thread that waited for this import is given this module, and not its replacement."""
    return getattr(_replacement, name)

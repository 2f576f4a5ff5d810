"""`lissom.InferenceSession`, a drop-in replacement for ONNX Runtime's."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lissom.compat import adapters
from lissom.compat.description import ModelMetadata, NodeArg
from lissom.compat.runner import VariantRunner
from lissom.compat.session_model import ModelArgument, SessionModel
from lissom.compat.session_options import check_keywords, threads_of
from lissom.errors import CancelledError, Error, InputError
from lissom.forks import cached_property
from lissom.frontend import hub
from lissom.runtime.files import EXECUTABLE_SUFFIX, load

if TYPE_CHECKING:
    from lissom.compat.saved_model import SavedModelRunner

_CPU = "CPUExecutionProvider"
_OPTIMIZER_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
"""ONNX Runtime's keywords, which steer only its own optimizer, providers and threads."""


class InferenceSession:
    """Compiles an ONNX model for this machine, and runs it, with ONNX Runtime's interface.

    A model that has been compiled before comes from the cache. A session is safe to call from many
    threads. It can be pickled, with its compiled code.

    Args:
        path_or_bytes: A path, an `hf://` address, a file's bytes or an `onnx.ModelProto`. A path
            may also name a `.lsm` file.
        sess_options: An `onnxruntime.SessionOptions`. Its threads, weights and sizes are used.
        providers: Names, or pairs of a name and options. The model runs on the CPU, and any other
            provider gives a warning.
        provider_options: Ignored, since the CPU provider's options do not change results.
        precision: As for `lissom.compile`.

    Raises:
        UnsupportedError: The model needs an operator, a mode or a dtype that Lissom lacks.
        CompileError: The model cannot be read or compiled.
    """

    def __init__(
        self,
        path_or_bytes: ModelArgument,
        sess_options: object = None,
        providers: Sequence[str | tuple[str, Mapping[str, object]]] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        *,
        precision: str = "f32",
        **kwargs: object,
    ) -> None:
        check_keywords("InferenceSession", kwargs, _OPTIMIZER_KEYWORDS)
        if others := [name for name in _provider_names(providers) if name != _CPU]:
            warnings.warn(f"Lissom runs the model on the CPU, not with {others}", stacklevel=2)
        self._runner = _open(path_or_bytes, sess_options, precision)
        self._description = self._runner.description
        self._positions = {name: n for n, name in enumerate(self._description.output_names)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: object = None,
    ) -> list[Any]:
        """Runs the model, and first compiles a variant of it if the feed needs one.

        Args:
            output_names: The outputs to return. None or an empty list means all.
            input_feed: The inputs by name. A sequence is a list, and an empty optional is None.
            run_options: An `onnxruntime.RunOptions`. Its adapters and `terminate` are used.

        Returns:
            A NumPy array for each output, or a list or None, as in the feed.

        Raises:
            InputError: A name is unknown, or the feed does not fit the model.
            CompileError: The feed needs a variant of the model, and that cannot be compiled.
            ExecutionError: The run failed, or `run_options.terminate` was set before it.
        """
        if not isinstance(output_names, list | tuple | None):
            raise InputError(f"output_names must be a list or None, not {output_names!r:.60}")
        for name in output_names or ():
            if not isinstance(name, str) or name not in self._positions:
                raise InputError(f"the model has no output {name!r}: it gives {[*self._positions]}")
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must be a dict by name, not {type(input_feed).__name__}")
        if run_options is not None:
            input_feed = self._with_run_options(input_feed, run_options)
        results = self._runner.run(input_feed)
        return (
            [results[self._positions[name]] for name in output_names] if output_names else results
        )

    def get_inputs(self) -> list[NodeArg]:
        """The `name`, `shape` and `type` of each input that has no default."""
        return [self._description.inputs[name].node_arg() for name in self._description.required]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The `name`, `shape` and `type` of each input that has a default."""
        return [self._description.inputs[name].node_arg() for name in self._description.overridable]

    def get_outputs(self) -> list[NodeArg]:
        """The `name`, `shape` and `type` of each output, by ONNX's shape inference."""
        return [x._replace(shape=[*x.shape]) for x in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, descriptions, version and custom metadata."""
        metadata = self._description.metadata
        return metadata._replace(custom_metadata_map={**metadata.custom_metadata_map})

    def get_providers(self) -> list[str]:
        """Always `["CPUExecutionProvider"]`."""
        return [_CPU]

    def _with_run_options(self, feed: Mapping[str, object], options: Any) -> Mapping[str, object]:
        """`feed`, and the weights of the active adapters."""
        if not hasattr(options, "terminate"):
            raise InputError(f"run_options must be an onnxruntime.RunOptions, not {options!r:.60}")
        if options.terminate:
            raise CancelledError("the run options have terminate set")
        if not adapters.has_adapter(options):
            return feed
        types = self._description.inputs
        dtypes = {name: x.element_type for name, x in types.items() if x.is_tensor}
        weights = adapters.adapter_weights(options, dtypes)
        if both := [name for name in weights if feed.get(name) is not None]:
            raise InputError(f"both the feed and an active adapter give the input {both[0]!r}")
        return {**feed, **weights}

    @cached_property
    def _outputs(self) -> list[NodeArg]:
        return self._runner.outputs()


def _open(
    model: ModelArgument, options: object, precision: str
) -> VariantRunner | SavedModelRunner:
    threads = threads_of(options)
    # Only its name makes a file count as native code, so that an untrusted "model" cannot.
    name = os.fsdecode(model) if isinstance(model, str | os.PathLike) else ""
    if not name.endswith(EXECUTABLE_SUFFIX) or name.startswith(hub.SCHEME):
        return VariantRunner(SessionModel(model, options, precision), threads)
    from lissom.compat.saved_model import SavedModelRunner

    if precision != "f32":
        raise Error(f"precision={precision!r} needs the source model, but '{name}' is compiled")
    return SavedModelRunner(load(name), threads, options)


def _provider_names(providers: object) -> list[object]:
    if not isinstance(providers, list | tuple | None):
        raise Error(f"providers must be a list or None, not {providers!r:.60}")
    return [item[0] if isinstance(item, tuple) and item else item for item in providers or ()]

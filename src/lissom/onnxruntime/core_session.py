"""What a session keeps in `_sess`: each way to run a model, in terms of one `Runner`."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lissom.compat import description, ort_introspection
from lissom.errors import Error, InputError
from lissom.forks import cached_property
from lissom.onnxruntime import element_types
from lissom.onnxruntime.binding import SessionIOBinding, check_fits
from lissom.onnxruntime.devices import OrtDevice, require_cpu
from lissom.onnxruntime.exceptions import InvalidArgument, failure, translated
from lissom.onnxruntime.metadata import ModelMetadata, NodeArg
from lissom.onnxruntime.options import RunOptions, SessionOptions
from lissom.onnxruntime.runners import Runner
from lissom.onnxruntime.values import OrtValue, OrtValueVector, unwrapped, vector_of, write

if TYPE_CHECKING:
    from concurrent.futures import Executor

Names: TypeAlias = Sequence[str] | None
Feed: TypeAlias = Mapping[str, object]
Callback: TypeAlias = Callable[[list[Any], Any, str], object]


class CoreSession:
    """Its methods have the names and the order of arguments of ONNX Runtime's native session."""

    def __init__(self, runner: Runner, options: SessionOptions) -> None:
        self.runner, self.session_options = runner, options
        self.inputs_meta = _node_args(runner.get_inputs())
        self.overridable_initializers = _node_args(runner.get_overridable_initializers())
        self.model_meta = ModelMetadata(runner.get_modelmeta())
        self.input_names = {
            x.name: x.type for x in (*self.inputs_meta, *self.overridable_initializers)
        }

    @cached_property
    def outputs_meta(self) -> list[NodeArg]:
        """Their shapes need ONNX's shape inference, which a program that never asks is spared."""
        return _node_args(self.runner.get_outputs())

    def run(self, names: Names, feed: Feed, options: object = None) -> list[Any]:
        if type(names) is not list and names is not None:
            names = _listed(names)
        if type(feed) is not dict and not isinstance(feed, Mapping):
            message = f"input_feed must be a dict by name, not {type(feed).__name__}"
            raise failure((TypeError, AttributeError), message, InputError)
        values = unwrapped(feed)
        if options is None:
            return self.runner.run(names, values, None)
        own, parameters = self._read_run_options(options)
        for weights in parameters:
            if both := [name for name in weights if values.get(name) is not None]:
                message = f"both the feed and an active adapter give the input {both[0]!r}"
                raise translated(InputError(message))
            values.update(weights)
        return self.runner.run(names, values, own)

    def run_async(
        self, names: Names, feed: Feed, callback: Callback, user_data: Any, options: object = None
    ) -> None:
        names, feed = names and _listed(names), dict(feed)  # The caller may reuse them at once.

        def work() -> None:
            try:
                results, fault = self.run(names, feed, options), ""
            except Exception as error:  # The callback is the only one who can be told.
                results, fault = [], str(error) or repr(error)
            try:
                callback(results, user_data, fault)
            except Exception:  # The executor would keep it to itself.
                traceback.print_exc()

        _executor(os.getpid()).submit(work)

    def run_with_ort_values(
        self, feed: Feed, names: Names, options: object = None
    ) -> OrtValueVector:
        results = self.run(names, feed, options)
        return vector_of([self._value(x, names, n) for n, x in enumerate(results)])

    def run_with_iobinding(self, binding: SessionIOBinding, options: object = None) -> None:
        if binding._session is not self:
            raise failure(ValueError, "the IOBinding belongs to another session", InputError)
        try:
            if not binding._outputs:
                raise InputError("no output is bound")
            values = self.run_with_ort_values(binding._inputs, [*binding._outputs], options)
            binding._store(values._values)
        except Error as error:
            # Here ONNX Runtime raises a RuntimeError, whatever the fault.
            ours = next(x for x in type(error).__mro__ if x.__module__ == Error.__module__)
            raise failure(RuntimeError, f"Error in execution: {error}", ours) from error

    def run_with_ortvaluevector(
        self,
        options: object,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """`fetches` is empty, and then gets the results, or has a tensor to write each one to."""
        for device in fetch_devices:
            require_cpu(device)
        if len(feed_names) != len(feeds) or len(fetches) not in (0, len(fetch_names)):
            raise failure(InvalidArgument, "there must be one value for each name", InputError)
        feed = dict(zip(feed_names, feeds, strict=True))
        results = self.run_with_ort_values(feed, fetch_names, options)
        if not fetches:
            fetches._values += results
            return
        for name, target, result in zip(fetch_names, fetches, results, strict=True):
            check_fits(name, target, result)
            write(target.numpy(), result.numpy())

    def end_profiling(self) -> str:
        return self.runner.end_profiling()

    @property
    def get_profiling_start_time_ns(self) -> int:
        return self.runner.get_profiling_start_time_ns()

    def _value(self, result: object, names: Names, index: int) -> OrtValue:
        if (value := OrtValue._holding(result)).is_tensor():
            return value
        types = {x.name: x.type for x in self.outputs_meta}
        declared = types[names[index]] if names else self.outputs_meta[index].type
        if declared.startswith("optional("):
            declared = declared.removeprefix("optional(")[:-1]
        return OrtValue._holding(result, declared)

    def _read_run_options(self, options: Any) -> tuple[RunOptions | None, Sequence[Feed]]:
        """The options for the runner, and the parameters of each active adapter."""
        if isinstance(options, RunOptions):
            return options, options._adapters and [x._parameters for x in options._adapters]
        if not ort_introspection.is_instance(options, "RunOptions"):
            message = f"run_options must be a RunOptions, not {options!r:.60}"
            raise failure(TypeError, message, InputError)
        from lissom.compat import adapters

        if options.terminate:
            (stopped := RunOptions()).terminate = True
            return stopped, ()
        if not adapters.has_adapter(options):
            return None, ()
        codes = element_types.TENSOR_TYPES
        inputs = {name: codes[type_] for name, type_ in self.input_names.items() if type_ in codes}
        return None, [adapters.adapter_weights(options, inputs)]


def _node_args(values: Iterable[description.NodeArg]) -> list[NodeArg]:
    return [NodeArg(x.name, x.type, x.shape) for x in values]


def _listed(names: object) -> list[str]:
    if isinstance(names, Iterable) and not (isinstance(names, str) and names):
        return [*names]
    message = f"output_names must be a list or None, not {names!r:.60}"
    raise failure(TypeError, message, InputError)


@functools.cache
def _executor(_process: int) -> Executor:
    """One for each process, since a forked child lacks its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(len(os.sched_getaffinity(0)), "lissom run_async")

"""`IOBinding`: inputs and outputs that stay bound to a session from one run to the next."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from lissom.errors import ExecutionError, InputError
from lissom.onnxruntime.devices import OrtDevice, require_cpu
from lissom.onnxruntime.exceptions import failure, translated
from lissom.onnxruntime.values import OrtValue, OrtValueVector, array_at, describe, vector_of, write


class SessionIOBinding:
    """The binding of `capi`, which takes an `OrtDevice` where `IOBinding` takes a name."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._preallocated: set[str] = set()

    def bind_input(self, name: str, value_or_device: Any, *buffer: Any) -> None:
        """Takes an array, or a device followed by an element type, a shape and an address."""
        if name not in self._session.input_names:
            message = f"the model has no input {name!r}: it takes {[*self._session.input_names]}"
            raise failure(RuntimeError, message, InputError)
        self._inputs[name] = _buffer(value_or_device, *buffer) if buffer else value_or_device

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_input(name, ortvalue)

    def bind_output(self, name: str, device: str | OrtDevice, *buffer: Any) -> None:
        """With no element type, shape and address after the device, the run allocates it."""
        require_cpu(device)
        self.bind_ortvalue_output(
            name, OrtValue._holding(_buffer(device, *buffer) if buffer else None)
        )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = OrtValue(ortvalue)
        (self._preallocated.add if ortvalue.is_tensor() else self._preallocated.discard)(name)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._preallocated.clear()

    def get_outputs(self) -> OrtValueVector:
        return vector_of([*self._outputs.values()])

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            copy.deepcopy(value._value) if not value.is_tensor() else value.numpy().copy()
            for value in self._outputs.values()
        ]

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for on the CPU."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for on the CPU."""

    def _store(self, results: Sequence[OrtValue]) -> None:
        """As in ONNX Runtime, a later run writes into the tensors that an earlier one allocated."""
        pairs = [*zip(self._outputs.items(), results, strict=True)]
        for (name, bound), result in pairs:
            if name in self._preallocated:
                check_fits(name, bound, result)
        for (name, bound), result in pairs:
            if _fits(bound, result):
                write(bound._value, result._value)
            else:
                self._outputs[name] = result


def check_fits(name: str, bound: OrtValue, result: OrtValue) -> None:
    if not _fits(bound, result):
        found = describe(result._value) if result.is_tensor() else result.data_type()
        message = f"the output '{name}' is {found}, but its buffer is {describe(bound.numpy())}"
        raise translated(ExecutionError(message))


def _fits(bound: OrtValue, result: OrtValue) -> bool:
    target, source = bound._value, result._value
    are_tensors = isinstance(target, np.ndarray) and isinstance(source, np.ndarray)
    return are_tensors and (target.shape, target.dtype) == (source.shape, source.dtype)


def _buffer(device: str | OrtDevice, element_type: Any, shape: Sequence[int], address: int) -> Any:
    require_cpu(device)
    return array_at(address, shape, element_type)


class IOBinding:
    """Each run reads the bound inputs' memory as it is then, and fills the bound outputs."""

    def __init__(self, session: Any) -> None:
        self._iobinding = SessionIOBinding(session._sess)

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        self._iobinding.bind_input(name, arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive."""
        self._iobinding.bind_input(name, device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._iobinding.bind_ortvalue_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, the run allocates the output."""
        if buffer_ptr is None:
            self._iobinding.bind_output(name, device_type)
        elif element_type is None or shape is None:
            raise failure(ValueError, "a buffer needs its element_type and shape", InputError)
        else:
            self._iobinding.bind_output(name, device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._iobinding.bind_ortvalue_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [*self._iobinding.get_outputs()]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return self._iobinding.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        return self._iobinding.copy_outputs_to_cpu()

    def clear_binding_inputs(self) -> None:
        self._iobinding.clear_binding_inputs()

    def clear_binding_outputs(self) -> None:
        self._iobinding.clear_binding_outputs()

    def synchronize_inputs(self) -> None:
        self._iobinding.synchronize_inputs()

    def synchronize_outputs(self) -> None:
        self._iobinding.synchronize_outputs()

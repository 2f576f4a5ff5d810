"""Puts a tensor on a device ahead of the calls that take it."""

from lissom import _core
from lissom.errors import InputError
from lissom.runtime.device import CPU, Device, require_available
from lissom.runtime.inputs import as_array, convert_input
from lissom.runtime.tensor import Tensor


def to_device(value: object, device: Device) -> Tensor:
    """A copy of an array or a `Tensor` in a device's memory, where calls use it as it is.

    It keeps its dtype, so give it the one that the model takes.
    """
    device = require_available(device)
    try:
        array = as_array(value)
        if array.dtype.name not in _core.DTYPES:
            raise InputError(f"has dtype {array.dtype}, which no model takes")
    except InputError as error:
        raise InputError(f"the value {error}") from None
    code = _core.DTYPES.index(array.dtype.name)
    index = None if device == CPU else device.index
    tensor = object.__new__(Tensor)
    tensor._result = _core.Result.copy_of(convert_input(array, code), code, array.shape, index)
    return tensor

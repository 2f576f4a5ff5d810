"""The exceptions that Lissom raises. Catching `Error` catches them all."""


class Error(Exception):
    """Any failure in Lissom."""


class CompileError(Error):
    """A model cannot be imported or compiled."""


class UnsupportedError(CompileError):
    """A valid model needs an operator, a mode or a dtype that Lissom lacks."""


class InputError(Error):
    """The arguments of a call do not fit the function."""


class LoadError(Error):
    """A file is not an executable, is damaged, or cannot run on this machine."""


class ExecutionError(Error):
    """A run failed, for example on an index out of range. The VM stays usable."""


class CancelledError(ExecutionError):
    """`VirtualMachine.cancel` ended the run."""


class TimeLimitError(ExecutionError):
    """The run passed the VM's `timeout`."""


class MemoryLimitError(ExecutionError):
    """The run needed more than the VM's `memory_limit`."""


class TuningWarning(UserWarning):
    """`compile` skipped records of a tuning file. The executable is right all the same."""


class FallbackWarning(UserWarning):
    """Under `lissom exec`, a model runs on ONNX Runtime, since Lissom cannot run it."""

"""Compiles programs in the language, and compares them with their own Python source."""

import dataclasses

import numpy as np

import lissom


def vm_for(*functions, **options):
    return lissom.VirtualMachine(lissom.compile(list(functions), **options))


def plain(value):
    """A result as Python's own values, with a data value as a tuple that starts with its name."""
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return (type(value).__name__, *map(plain, fields))
    return value if value is None or isinstance(value, str) else np.asarray(value).tolist()


def assert_like_python(function, *calls):
    """Each of `calls` is a tuple of arguments. The results must be exact."""
    vm = vm_for(function)
    for arguments in calls:
        assert plain(vm.run(*arguments)) == plain(function(*arguments)), arguments

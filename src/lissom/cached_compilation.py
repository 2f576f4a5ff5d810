"""Gives a model's executable, from the cache if it can. Only a miss imports the compiler."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from lissom.cache.executables import Built, cached_executable
from lissom.cache.keys import NoDigestError, digest, host_digest
from lissom.compiler.options import CompileOptions
from lissom.errors import Error, TuningWarning
from lissom.frontend.extensions import FOREIGN_CONVERTERS
from lissom.frontend.readers import ModelSource, open_model, read_model
from lissom.reporting import progress
from lissom.runtime.cpus import LEVELS
from lissom.runtime.drivers import DRIVERS
from lissom.runtime.executable import Executable

if TYPE_CHECKING:
    from lissom.cache.packing import WeightPacker
    from lissom.compilation import Compilation
    from lissom.compiler.graph.ir import Module

Extra = TypeVar("Extra")


def compile_executable(model: object, options: CompileOptions) -> Executable:
    """`model` is as for `lissom.compile`, or a `ModelSource`."""
    known = ("host", *LEVELS, *DRIVERS)
    if any(str(name).partition("+")[0] not in known for name in _target_names(options)):
        _ = options.platform  # A wrong target is reported before the model is read.
    with progress.shown():
        progress.report("reading the model")
        source = open_model(model)
        classes: tuple[type, ...] = ()
        if (key := _source_key(source, options)) is None:
            module = read_model(source, options.params, options.shapes)
            source, classes = ModelSource(lambda _params, _shapes: module), module.classes
            key = _module_key(module, options)
        executable, note = cached_executable(key, functools.partial(_build, source, options))
    executable._classes = classes
    if note:
        warnings.warn(note, TuningWarning, stacklevel=3)  # the caller of `lissom.compile`
    return executable


def compile_keyed(
    key: Callable[[], bytes], read: Callable[[], tuple[Module, Extra]], options: CompileOptions
) -> tuple[Executable, Extra]:
    """For a caller that learns more from reading a model than its module, and needs that on a hit.

    `key` must cover all that decides what `read` gives.
    """

    def build(packer: WeightPacker) -> Built[Extra]:
        module, extra = read()
        built = _build(ModelSource(lambda _params, _shapes: module), options, packer)
        return Built(built.program, extra, built.is_cacheable and not FOREIGN_CONVERTERS)

    return cached_executable(
        lambda: digest(key(), _options_key(options), bool(FOREIGN_CONVERTERS)), build
    )


def _source_key(source: ModelSource, options: CompileOptions) -> Callable[[], bytes] | None:
    """None if the model must be read before it can be looked up."""
    if (content := source.key) is None or FOREIGN_CONVERTERS:
        return None

    def key() -> bytes:
        return digest(content(), options.params, options.shapes, _options_key(options))

    try:
        key()
    except (NoDigestError, RecursionError):
        return None
    return key


def _module_key(module: Module, options: CompileOptions) -> Callable[[], bytes]:
    from lissom.compiler.graph.digest import constants_digest, structure_digest

    # Constants may share their memory with the caller's arrays, so they are read each time.
    structure = structure_digest(module)
    return lambda: digest(structure, constants_digest(module), _options_key(options))


def _options_key(options: CompileOptions) -> bytes:
    """Covers all but `params` and `shapes`, which have gone into a module once it is read."""
    try:
        devices = [_first_device(kind) for kind in DRIVERS if kind in _target_names(options)]
        plain = options.target, options.target_host, options.precision, bool(options.fuse)
        return digest(plain, host_digest(), devices, _tuning_key(options))
    except (NoDigestError, Error):
        return os.urandom(32)  # The compiler says what is wrong.


def _target_names(options: CompileOptions) -> list[object]:
    given = (options.target, options.target_host or ())
    return [name for x in given for name in (x if isinstance(x, list | tuple) else [x])]


def _first_device(kind: str) -> tuple[str, str] | None:
    """What a target such as `opencl` stands for, if no features follow it."""
    with contextlib.suppress(Error):
        for device in DRIVERS[kind].devices():
            return device["name"], DRIVERS[kind].best_target(device)
    return None


def _tuning_key(options: CompileOptions) -> bytes | None:
    if options.tuning is None:
        return None
    from lissom.tuning_file.applying import tuning_digest

    return tuning_digest(options.tuning)


def _build(source: ModelSource, options: CompileOptions, packer: WeightPacker) -> Built[str | None]:
    from lissom.compiler.emit.workers import KernelCompiler

    with KernelCompiler() as compiler:
        compiler.expect_file(source.nbytes)
        from lissom.compilation import compile_model

        compilation = compile_model(source, options)
        program = compilation.program(compiler=compiler, expect=packer.start)
    return Built(program, compilation.tuning_note(), _is_all_our_own(compilation))


def _is_all_our_own(compilation: Compilation) -> bool:
    """The keys do not cover the source of a back end or an operator from outside the package."""
    parts = (*compilation.options.platform.backends, *(x.op for x in compilation.module.walk()))
    return all(kind.__module__.startswith("lissom.") for kind in set(map(type, parts)))

"""Splits an executable into code, kernels and late-bound constants, and joins it again."""

from lissom import _core
from lissom.errors import Error, LoadError
from lissom.runtime import container
from lissom.runtime.container import WeightBlock

_LIBRARY_SECTIONS = ("strings", "kernels", "code")


def library_of(module: _core.Module) -> _core.Module:
    tables, _ = container.read(memoryview(module))
    image = container.write("library", {name: tables[name] for name in _LIBRARY_SECTIONS})
    return _core.Module.from_library(image)


def code_of(module: _core.Module, library: _core.Module) -> bytes:
    """The executable with its machine code replaced by the digest of its library."""
    tables, weights = container.read(memoryview(module))
    image = container.write("code", {**tables, "code": _digest(library)}, [WeightBlock.of(weights)])
    return bytes(memoryview(image))


def join(code: memoryview, library: _core.Module) -> _core.Module:
    _core.check_code(code)
    tables, weights = container.read(code)
    if tables["code"] != _digest(library):
        raise LoadError("the library belongs to another executable")
    tables["code"] = container.read(memoryview(library))[0]["code"]
    return _core.Module.from_image(container.write("executable", tables, [WeightBlock.of(weights)]))


def split_constants(module: _core.Module, byte_limit: int) -> tuple[_core.Module, _core.Image]:
    """A module without its constants of `byte_limit` bytes or more, and the file that has them."""
    blocks = _constant_blocks(module)
    own = {index: block for index, block in blocks.items() if block.size < byte_limit}
    late = {index: block for index, block in blocks.items() if index not in own}
    late_file = container.write("constants", {}, list(late.values()))
    return _with_weights(module, own, container.placement(own, late, late_file)), late_file


def with_loaded_constants_inside(module: _core.Module) -> _core.Module:
    if module.late_image() is None:
        return module
    blocks = _constant_blocks(module)
    return _with_weights(module, blocks, container.placement(blocks, {}, None))


def _constant_blocks(module: _core.Module) -> dict[int, WeightBlock]:
    own = container.read(memoryview(module))[1]
    late_image = module.late_image()
    late = None if late_image is None else container.read(memoryview(late_image))[1]
    blocks = {}
    for index, (*_, size, is_late, offset) in enumerate(module.constants()):
        weights = late if is_late else own
        if weights is None:
            raise Error("constants have been moved already: call load_late_bound_consts first")
        blocks[index] = WeightBlock.of(weights[offset : offset + size])
    return blocks


def _with_weights(
    module: _core.Module, blocks: dict[int, WeightBlock], placement: bytes
) -> _core.Module:
    tables, _ = container.read(memoryview(module))
    image = container.write("executable", {**tables, "placement": placement}, list(blocks.values()))
    return _core.Module.from_image(image)


def _digest(library: _core.Module) -> bytes:
    import hashlib  # slow to import, and a process that only loads and runs never needs it

    return hashlib.sha256(memoryview(library)).digest()

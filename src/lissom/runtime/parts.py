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
    return _with_weights(module, *_all_inside(module)) if _lies_apart(module) else module


def file_pieces(module: _core.Module) -> list[memoryview]:
    """The bytes of `with_loaded_constants_inside(module)`, with no copy of the weights."""
    if not _lies_apart(module):
        return [memoryview(module)]
    return container.pieces("executable", *_sections(module, *_all_inside(module)))


def file_size(module: _core.Module) -> int:
    """It counts shared constants, and not late-bound ones."""
    if not module.shares_constants():
        return len(memoryview(module))
    return container.file_size(*_sections(module, *_all_inside(module)))


def _lies_apart(module: _core.Module) -> bool:
    return module.shares_constants() or module.late_image() is not None


def _all_inside(module: _core.Module) -> tuple[dict[int, WeightBlock], bytes]:
    blocks = _constant_blocks(module)
    return blocks, container.placement(blocks, {}, None)


def _constant_blocks(module: _core.Module) -> dict[int, WeightBlock]:
    blocks = {}
    for index in range(len(module.constants())):
        if (constant := module.constant(index)) is None:
            raise Error("constants have been moved already: call load_late_bound_consts first")
        blocks[index] = WeightBlock.of(memoryview(constant))
    return blocks


def _sections(
    module: _core.Module, blocks: dict[int, WeightBlock], placement: bytes
) -> tuple[container.Sections, list[WeightBlock]]:
    tables, _ = container.read(memoryview(module))
    return {**tables, "placement": placement}, list(blocks.values())


def _with_weights(
    module: _core.Module, blocks: dict[int, WeightBlock], placement: bytes
) -> _core.Module:
    image = container.write("executable", *_sections(module, blocks, placement))
    return _core.Module.from_image(image)


def _digest(library: _core.Module) -> bytes:
    import hashlib  # slow to import, and a process that only loads and runs never needs it

    return hashlib.sha256(memoryview(library)).digest()

"""The digest of a module, by which the cache knows a model that has no file."""

from lissom.cache.keys import digest
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.structure import Constant
from lissom.compiler.graph.text import module_text


def structure_digest(module: Module) -> bytes:
    """Covers all but the elements of large constants, and the user's classes."""
    labels = [repr(x.labels) for node in module.walk() for x in node.outputs]
    return digest(module_text(module, weights=False), labels)


def constants_digest(module: Module) -> bytes:
    constants = [node.op.data for node in module.walk() if isinstance(node.op, Constant)]
    digests = {data: digest(data.read()) for data in dict.fromkeys(constants)}
    return digest([digests[data] for data in constants])

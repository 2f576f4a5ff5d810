"""Gives each kernel's result a buffer, an offset and strides, and so decides what is never copied.

A *join* is a kernel that ends in a `Concat` or an `Insert`. `plan` finds the buffer of each: a new
one, or that of the tensor that it updates or lengthens. It then places the joined pieces there, and
the rows of each scan in their stack. `assign` rebuilds the module, with the help of `kernels`.

No write can reach a tensor that is still needed. Kernels either fill separate parts of a new
buffer, or write to one that the VM has found to be unshared.
"""

from lissom.compiler.passes.buffers.assign import assign_buffers

__all__ = ["assign_buffers"]

"""Groups tensor operators into kernels, by how they access their inputs.

`epilogues` gives each heavy operator the pointwise work that follows it, `groups` lets every
kernel absorb the producers that it can compute without repeating work, and `extract` rebuilds the
block. A kernel has one result, so no grouping can make a cycle. Only at the very end does
`several_results` merge neighbouring kernels.
"""

from lissom.compiler.passes.fuse.extract import fuse

__all__ = ["fuse"]

"""From loop nests to linked machine code. The only user of LLVM."""

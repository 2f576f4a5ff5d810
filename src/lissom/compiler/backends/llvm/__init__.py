"""Generates LLVM IR and links machine code. No other package uses LLVM."""

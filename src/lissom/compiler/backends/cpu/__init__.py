"""The back end for x86-64, AArch64 and RISC-V."""

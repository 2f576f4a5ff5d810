"""The compiler: graph IR in, a `Program` of bytecode, kernels and constants out."""

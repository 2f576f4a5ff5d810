"""What is left after fusion: kernels to build, a memory plan, and bytecode."""

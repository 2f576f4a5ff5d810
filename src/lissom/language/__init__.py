"""What a program imports to be compiled: decorators and annotations. It needs NumPy alone."""

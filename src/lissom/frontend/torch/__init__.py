"""The PyTorch frontend. Importing this package does not load PyTorch, but its modules do."""

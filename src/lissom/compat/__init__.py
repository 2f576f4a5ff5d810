"""Runs ONNX models behind the interfaces of other engines, compiling as their feeds require."""

"""Spells loop IR in OpenCL C. All decisions about speed have been made before."""

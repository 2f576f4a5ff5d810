"""The profiler and the debugger, and the parts of the tuner that run on a device."""

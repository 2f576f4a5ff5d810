"""Schedules for GPUs. They know work-groups and local memory, and no language or driver."""

from lissom.compiler.backends.gpu.context import Choose, GpuLimits
from lissom.compiler.backends.gpu.rules import gpu_schedule
from lissom.compiler.backends.gpu.staging import stage_for_gpu

__all__ = ["Choose", "GpuLimits", "gpu_schedule", "stage_for_gpu"]

"""Schedules for GPUs. They know work-groups and local memory, and no language or driver."""

from lissom.compiler.schedule.gpu.plan import Choose, Gpu
from lissom.compiler.schedule.gpu.rules import gpu_schedule
from lissom.compiler.schedule.gpu.staging import stage_for_gpu

__all__ = ["Choose", "Gpu", "gpu_schedule", "stage_for_gpu"]

"""Launches compiled kernels on NVIDIA GPUs."""

from .device import present_target
from .launcher import Launcher
from .memory import DeviceArray

__all__ = ["DeviceArray", "Launcher", "present_target"]

"""What the tests need from the operating system."""

import os
import sys
from pathlib import Path

import psutil

IS_WINDOWS = sys.platform == "win32"
_held = []


def resident():
    """In MiB, as are the others."""
    return psutil.Process().memory_info().rss / 2**20


def peak():
    if IS_WINDOWS:
        return psutil.Process().memory_info().peak_wset / 2**20
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def start():
    """The resident size, from which the peak counts anew.

    Only Linux can lower the peak. Elsewhere the process grows until it is there again.
    """
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")
    while peak() > resident() + 1:
        _held.append(os.urandom(2**20))
    return resident()

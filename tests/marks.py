"""Tests that not every system can run."""

import sys

import pytest

from tests.systems import IS_WINDOWS


def needs_posix(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


def needs_linux(what):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only Linux has {what}")


needs_symlinks = needs_posix("symbolic links without a privilege")

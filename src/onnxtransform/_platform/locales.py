"""The names of locales, which each system chooses for itself."""

import sys

BUILTIN_ENGLISH = {"linux": "C.UTF-8", "win32": "en-US"}.get(sys.platform, "en_US.UTF-8")
"""A locale that changes case as English does, and that is there without being installed."""

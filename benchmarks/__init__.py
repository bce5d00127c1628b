"""Speed and memory targets, each measured beside its baseline. See docs/benchmarks.md."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

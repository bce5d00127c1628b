"""Seeded fuzzers for our parsers and native entry points. See docs/faults.md."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

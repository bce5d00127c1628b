"""ONNX Runtime: its sessions, options and providers. No other package imports it."""

import os
import sys

# ONNX Runtime reads this as it starts. A library that handles users' data sends nothing unasked.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
if os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "onnxruntime" in sys.modules:
    sys.modules["onnxruntime"].disable_telemetry_events()  # it has started already

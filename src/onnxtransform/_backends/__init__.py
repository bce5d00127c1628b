"""The two ways to run a model, and the choice between them."""

import os

# ONNX Runtime reads this as it starts. A library that handles users' data sends nothing unasked.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

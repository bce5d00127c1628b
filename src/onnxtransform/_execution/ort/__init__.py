"""ONNX Runtime: its sessions, options and providers. No other package imports it."""

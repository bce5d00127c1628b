"""The kinds of step: an ONNX Runtime segment, and a native step for each of our kernels."""

"""Cast cells to the values that ONNX takes, and collect ONNX values back into columns."""

"""Cast cells to the values that ONNX takes."""

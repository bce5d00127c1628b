"""Fitted estimators back to one ONNX graph."""

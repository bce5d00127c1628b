"""The steps that skl2onnx converts inexactly or not at all."""

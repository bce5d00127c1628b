"""``accelerate``: a fitted estimator as stages, each of which runs as ONNX or stays in Python."""

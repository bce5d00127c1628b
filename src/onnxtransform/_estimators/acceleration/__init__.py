"""``accelerate``: a fitted estimator as links, each of which runs as ONNX or stays in Python."""

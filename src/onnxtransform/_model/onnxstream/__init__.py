"""OnnxStream's model.txt format."""

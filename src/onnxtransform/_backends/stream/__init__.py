"""The backend that runs a model piece by piece, inside a memory limit."""

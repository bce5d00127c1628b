"""Run a decoder on the native layers, with its keys and values in pages."""

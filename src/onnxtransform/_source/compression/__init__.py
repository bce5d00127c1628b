"""The forms in which ``compress`` stores a weight."""

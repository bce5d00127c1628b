"""The closed list of the steps of feature-engine."""

from onnxtransform._export.converters.entries import Entry

TRANSFORMERS: dict[str, Entry] = {}
PREDICTORS: dict[str, Entry] = {}

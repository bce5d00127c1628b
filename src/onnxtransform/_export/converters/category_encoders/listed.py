"""The closed list of the steps of category_encoders."""

from onnxtransform._export.converters.entries import Entry

TRANSFORMERS: dict[str, Entry] = {}
PREDICTORS: dict[str, Entry] = {}

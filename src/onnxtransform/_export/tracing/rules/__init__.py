"""The closed list of what is traced. Importing a module registers its rules."""

from onnxtransform._export.tracing.rules import (
    conversions,
    dates,
    dummies,
    fitted,
    mappings,
    moves,
    nulls,
    operators,
    rows,
    strings,
)

__all__ = [
    "conversions",
    "dates",
    "dummies",
    "fitted",
    "mappings",
    "moves",
    "nulls",
    "operators",
    "rows",
    "strings",
]

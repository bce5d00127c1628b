"""A rule per file. Where several match at one node, the first in this list is taken."""

from onnxtransform._lowering.rules import (
    attention,
    categories,
    conv,
    gather,
    linear,
    matmul,
    passing,
    scaler,
    trees,
)

RULES = tuple(
    each.RULE
    for each in (trees, linear, passing, categories, matmul, conv, gather, attention, scaler)
)

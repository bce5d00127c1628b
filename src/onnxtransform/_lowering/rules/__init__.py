"""A rule per file. Where several match at one node, the first in this list is taken."""

from onnxtransform._lowering.rules import (
    attention,
    categories,
    conv,
    gather,
    linear,
    matmul,
    passing,
    quantized,
    scaler,
    trees,
)

RULES = tuple(
    each.RULE
    for each in (
        trees,
        linear,
        passing,
        categories,
        quantized,
        matmul,
        conv,
        gather,
        attention,
        scaler,
    )
)

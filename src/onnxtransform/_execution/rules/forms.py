"""The forms of the plain operators that several rules look through."""

from onnxtransform._execution.rules.rule import Form

ARITHMETIC = dict.fromkeys(["Add", "Sub", "Mul", "Div"], Form(7, 14, 2))
IDENTITY = {"Identity": Form(1, 25, 1)}
TRANSPOSE = {"Transpose": Form(1, 25, 1, ("perm",))}
# The two declined attributes only concern float8 results, which no rule produces.
CAST = {"Cast": Form(6, 28, 1, ("to",), declines=("saturate", "round_mode"))}

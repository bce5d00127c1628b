r"""Narrow a pattern, so that its matches are valid however a validator reads ``\d`` and ``\w``.

In JSON Schema and llguidance these classes are ASCII, and in Python and pydantic they are Unicode.
So llguidance's ``\W`` admits an é, which pydantic would reject.
"""

import re

_PIECES = re.compile(r"\\.|\[\^?\]?|\]", re.DOTALL)
_WIDEST = {"d": r"\p{Nd}", "w": r"0-9A-Za-z_\x{80}-\x{10FFFF}"}


def narrowed(pattern: str) -> str:
    """Where one of the two classes is excluded, exclude all that it could mean."""
    negations: list[bool] = []  # of the brackets that are open

    def replace(found: re.Match[str]) -> str:
        piece = found[0]
        if piece[0] == "[":
            negations.append("^" in piece)
        elif piece == "]":
            del negations[-1:]
        elif piece[1] in "dDwW" and (sum(negations) + piece.isupper()) % 2:
            return f"[{'^' * piece.isupper()}{_WIDEST[piece[1].lower()]}]"
        return piece

    return _PIECES.sub(replace, pattern)

"""The user's template: its own texts, and the names of the columns between them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from onnxtransform._core.errors import SchemaError, short
from onnxtransform._inputs.text.controls import Span

DOUBLED = "write {{ and }} for the braces themselves."
_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class Template(NamedTuple):
    texts: list[str]
    """There is one before each name, and one after the last."""
    names: list[str]


def parse(template: str) -> Template:
    """Unlike with ``str.format``, a name may have any character but a brace, and is only a name."""
    texts, names, done = [list[str]()], [], 0
    for found in _BRACES.finditer(template):
        texts[-1].append(template[done : found.start()])
        done = found.end()
        if found[1]:
            names.append(found[1])
            texts.append([])
        elif len(found[0]) == 2:
            texts[-1].append(found[0][0])
        else:
            raise SchemaError(
                f"The prompt has a brace that names no column, at {short(template[done - 1 :])}.",
                "put a column's name between braces, as in {review}, and " + DOUBLED,
            )
    texts[-1].append(template[done:])
    if not names:
        raise SchemaError(
            f"The prompt {short(template)} names no column, so all rows would be the same.",
            "put a column's name between braces, as in {review}.",
        )
    return Template([*map("".join, texts)], names)


def filled(texts: Sequence[str], cells: Sequence[str]) -> tuple[str, list[Span]]:
    """Put the cells between the texts, and tell where they lie."""
    parts, spans, length = [texts[0]], [], len(texts[0])
    for cell, text in zip(cells, texts[1:], strict=True):
        spans.append((length, length + len(cell)))
        parts += cell, text
        length += len(cell) + len(text)
    return "".join(parts), spans

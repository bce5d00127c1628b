import json
import re
from typing import Annotated

import llguidance
import pydantic
import pytest

from onnxtransform._tasks.generation.fields.grammar import grammar_of
from onnxtransform._tasks.generation.fields.schema import describe

TEXTS = [*'aZ1_ -]^\\"dWé٣²€', "\\W", "a1", "a-", "xa", "bx", ""]
PATTERNS = [
    *(r"^\D$", r"^\W$", r"^[^\w]$", r"^[^\d ]$", r"^[\W1]$", r"^[^\W\d]$", r"^[^\D]$", r"^\w\W$"),
    *(r"^[^]\w]$", r"^[\^\w]$", r"^\\W$", r"^[^a]\w$", r"^\[?\D$", r"^a|b$", r"^(a$|b)", r"\d"),
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_match_is_one_for_every_validator_and_no_ascii_match_is_lost(pattern):
    kind = Annotated[str, pydantic.Field(pattern=pattern)]
    matcher = llguidance.LLMatcher(
        llguidance.LLTokenizer("byte"), grammar_of(describe({"x": kind}))
    )
    for text in TEXTS:
        record = list(json.dumps({"x": text}, ensure_ascii=False).encode())
        if matcher.validate_tokens(record) == len(record):
            pydantic.TypeAdapter(kind).validate_python(text)
            assert re.search(pattern, text) and re.search(pattern, text, re.ASCII), text
        else:
            assert not (text.isascii() and re.search(pattern, text)), text

import operator
import random
from decimal import Decimal

import llguidance
import pytest

from onnxtransform._tasks.generation.fields.grammar import grammar_of
from onnxtransform._tasks.generation.fields.schema import describe

HOLDS = {"minimum": operator.ge, "exclusiveMinimum": operator.gt, "maximum": operator.le, "exclusiveMaximum": operator.lt}  # fmt: skip


@pytest.mark.parametrize(("kind", "places"), [("integer", 0), ("number", 0), ("number", 1), ("number", 3)])  # fmt: skip
def test_a_number_can_be_written_just_if_it_is_inside_its_bounds(kind, places):
    draw, tokenizer = random.Random(places), llguidance.LLTokenizer("byte")
    for _ in range(12):
        low = draw.randint(-(span := draw.choice([3, 120, 12000])), span)
        high = low + draw.randint(2, span)
        keys = draw.choice([*HOLDS][:2]), draw.choice([*HOLDS][2:])
        chosen = draw.sample([*zip(keys, (low, high), strict=True)], draw.choice([1, 2, 2]))
        field = {"type": kind, **{key: n / 10**places for key, n in chosen}}
        grammar = grammar_of(describe({"properties": {"x": field}}))
        matcher = llguidance.LLMatcher(tokenizer, grammar)
        near = [n + step for n in (low, high, 0, high // 10 * 10) for step in (-1, 0, 1)]
        for n in [*near, *(draw.randint(-2 * span, 2 * span) for _ in range(8))]:
            value = Decimal(n).scaleb(-places)
            for text in {f"{value.normalize():f}", f"{value:.{5 * (kind == 'number')}f}"}:
                record = list(f'{{"x": {text}}}'.encode())
                expected = all(HOLDS[key](n, bound) for key, bound in chosen)
                assert (matcher.validate_tokens(record) == len(record)) == expected, (field, text)

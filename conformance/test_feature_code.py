"""Feature code against pandas: string methods on all of Unicode, and more random expressions."""

import sys
import unicodedata

import pandas as pd
import pytest

from onnxtransform import ExecutionError, OnnxTransformer
from tests.export.feature_code import assert_same, check_code, exported, side_by_side
from tests.export.test_random_expressions import HARD, X, expressions

ASSIGNED = [
    each
    for each in map(chr, range(sys.maxunicode + 1))
    if unicodedata.category(each) not in ("Cn", "Co", "Cs")
]
CASED = [each for each in ASSIGNED if each.lower() != each.upper()]
PLAIN = pd.DataFrame({"text": ["a b", "Kiss"]})


def texts(characters, dtype, size=40):
    """Many characters share a row, between some that the methods look for."""
    runs = ("".join(characters[n : n + size]) for n in range(0, len(characters), size))
    return pd.DataFrame({"text": [f" K{run}s@{run[0]}x " for run in runs]}, dtype=dtype)


@pytest.mark.parametrize("dtype", ["str", object])
def test_the_methods_without_case_take_every_character(dtype):
    code = side_by_side(
        lambda X: X.text.str.len(),
        lambda X: X.text.str.strip(),
        lambda X: X.text.str.contains("é|漢", na=False),
        lambda X: X.text.str.endswith("ßx ", na=False),
        lambda X: X.text.str.split("@").str[-1] + X.text,
    )
    check_code(code, PLAIN.astype(dtype), texts(ASSIGNED, dtype))


@pytest.mark.parametrize("dtype", ["str", object])
@pytest.mark.parametrize("method", ["lower", "upper"])
def test_a_change_of_case_takes_every_character_that_needs_none_outside_ascii(dtype, method):
    same = getattr(pd.Series(ASSIGNED, dtype=dtype).str, method)() == ASSIGNED
    kept = [
        each
        for each, is_same in zip(ASSIGNED, same, strict=True)
        if each.isascii() or (is_same and getattr(each, method)() == each)
    ]
    # Later versions of Unicode give these a capital, so they are refused.
    kept = [each for each in kept if each not in "\u019b\u0264" and not "\ua7cb" <= each < "\ua7e0"]
    code = side_by_side(lambda X: getattr(X.text.str, method)())
    check_code(code, PLAIN.astype(dtype), texts(kept, dtype))


@pytest.mark.parametrize("dtype", ["str", object])
@pytest.mark.parametrize(
    ("method", "characters"),
    [
        (lambda text: text.str.lower(), CASED[::25]),
        (
            lambda text: text.str.strip(),
            [e for e in ASSIGNED if e.isspace() or e in "\u180e\u200b"],
        ),
        (lambda text: text.str.contains("k|ss|i", case=False), "Kkİıſßẞ\u212aé"),  # noqa: RUF001
        (lambda text: text.str[:2], "\x00\x01éÿĀ漢"),
    ],
)
def test_a_rare_character_gets_the_result_of_pandas_or_none(dtype, method, characters):
    step, proto = exported(side_by_side(lambda X: method(X.text)), PLAIN.astype(dtype))
    ours, answered = OnnxTransformer(proto).fit(PLAIN), 0
    for each in characters:
        row = pd.DataFrame({"text": [f"{each}a{each}"]}, dtype=dtype)
        try:
            found = ours.transform(row)
        except ExecutionError:
            continue
        assert_same(found, step.transform(row))
        answered += 1
    assert 0 < answered < len(characters)


@pytest.mark.parametrize("seed", range(20, 30))
def test_a_random_expression_gives_the_bits_of_pandas(seed):
    check_code(side_by_side(*expressions(seed, 30)[1]), X, HARD)

"""Random schemas as pydantic models, which also serve as the independent validator."""

import datetime
import json
from typing import Annotated, Literal

import pydantic
from hypothesis import strategies as st
from pydantic import Field

FINITE = Field(allow_inf_nan=False)
PATTERNS = [r"^[A-Z]{2}-[0-9]{3}$", r"^(ab|é|\"){1,4}$", r"^[^a-y]{1,3}$", r"^a$|^b\\c$"]
WORDS = st.sampled_from(["a", "ab", "a b", "", "é", "東", "🙂", '"', "\\", "\n", "\x7f", "null", "<|im_end|>", "}"])  # fmt: skip


@st.composite
def _bounded(draw, kind, numbers, gaps):
    low = draw(numbers)
    high = low + draw(gaps)
    lower = draw(st.sampled_from([{}, {"ge": low}, {"gt": low}]))
    upper = draw(st.sampled_from([{}, {"le": high}, {"lt": high}]))
    return Annotated[kind, Field(**lower, **upper)]


@st.composite
def _sized(draw, kinds, most):
    least = draw(st.integers(0, 2))
    return Annotated[draw(kinds), Field(min_length=least, max_length=least + draw(st.integers(0, most)))]  # fmt: skip


def _literals(values):
    return st.lists(values, min_size=1, max_size=4).map(lambda each: Literal[tuple(each)])


def _records(kinds):
    def build(fields):
        names = {f"f{i}{word}": (kind, ...) for i, (word, kind) in enumerate(fields)}
        return pydantic.create_model("Record", __config__={"extra": "forbid"}, **names)

    return st.lists(st.tuples(WORDS, kinds), min_size=1, max_size=3).map(build)


def records(unbounded):
    """Without ``unbounded``, each string and list has a greatest length."""
    leaves = st.one_of(
        st.sampled_from([bool, int, Annotated[float, FINITE], datetime.date, *[str] * unbounded]),
        _bounded(int, st.integers(-(2**52), 2**52) | st.integers(-99, 99), st.integers(2, 300)),
        _bounded(
            float,
            st.integers(-3000, 3000).map(lambda n: n / 1000) | st.floats(-1e9, 1e9, width=64),
            st.sampled_from([0.001, 0.25, 1, 17.5, 1e6]),
        ),
        st.sampled_from([2, 7, 100]).map(lambda n: Annotated[int, Field(multiple_of=n)]),
        _sized(st.just(str), 4),
        st.sampled_from(PATTERNS).map(lambda each: Annotated[str, Field(pattern=each)]),
        _literals(WORDS),
        _literals(st.sampled_from([0, 1, 10, -1, 2**63 - 1, -(2**63)])),
    )

    def nested(kinds):
        lists = kinds.map(lambda kind: list[kind])
        optionals = kinds.map(lambda kind: kind | None)
        return st.one_of(optionals, _sized(lists, 2), _records(kinds), *[lists] * unbounded)

    return _records(st.recursive(leaves, nested, max_leaves=3))


def check_rows(model, rows):
    """The rows are dicts of plain values. Dumping fails on infinity, NaN and lone surrogates."""
    for row in rows:
        text = json.dumps(row, default=datetime.date.isoformat, allow_nan=False, ensure_ascii=False)
        model.model_validate_json(text.encode(), strict=True)

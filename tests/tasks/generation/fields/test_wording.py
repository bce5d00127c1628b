import dataclasses
import datetime
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field

from onnxtransform import SchemaError
from onnxtransform._tasks.generation.fields.schema import describe
from onnxtransform._tasks.generation.fields.wording import instruction, written


class Line(BaseModel):
    """A line of an order."""

    count: int = Field(ge=1)


ORDER = {
    "state": Annotated[Literal["open", "payé"], "As of\n  today"],
    "lines": list[Line],
    "day": datetime.date | None,
}


def test_the_instruction_names_fields_choices_limits_and_descriptions():
    assert instruction(describe(ORDER)).splitlines() == [
        "Answer in JSON, with these fields:",
        '- state: one of "open", "payé" (As of today)',
        "- lines: a list, each item an object (A line of an order.)",
        "  - count: an integer, at least 1",
        "- day: a date as YYYY-MM-DD, or null",
    ]


def test_the_instruction_starts_with_a_models_docstring():
    assert instruction(describe(Line)).startswith("A line of an order.\nAnswer")


@dataclasses.dataclass
class Answer:
    lines: tuple
    state: str


@pytest.mark.parametrize(
    "answer",
    [
        {"day": None, "lines": [{"count": np.int64(2)}], "state": "payé"},
        Answer((Line(count=2),), "payé"),
        '{"lines":[{"count":2}],\n"state":"pay\\u00e9"}',
    ],
)
def test_an_answer_is_spelled_as_the_grammar_spells_it(answer):
    assert (
        written(describe(ORDER), answer)
        == '{"state": "payé", "lines": [{"count": 2}], "day": null}'
    )


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("It is open.", "not a record"),
        ({"state": "open"}, "does not have the fields"),
        ({"state": "open", "lines": [], "other": 1}, "does not have the fields"),
        ({"state": "shut", "lines": []}, "'state'.*'shut'.*one of"),
        ({"state": None, "lines": []}, "'state'.*None"),
        ({"state": "open", "lines": [{"count": 0}]}, "'lines.count'.*at least 1"),
        ({"state": "open", "lines": [], "day": b"x"}, "'day'"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(answer, words):
    with pytest.raises(SchemaError, match=words):
        written(describe(ORDER), answer)


def test_an_answer_may_be_a_row_of_a_labelled_table():
    labelled = pd.DataFrame({"sure": [True], "note": [np.nan], "stars": [5]})
    fields = describe({"stars": int, "sure": bool, "note": str | None})
    assert written(fields, labelled.iloc[0]) == '{"stars": 5, "sure": true, "note": null}'

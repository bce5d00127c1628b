"""What every engine is asked to generate."""

import datetime

import pyarrow as pa

from onnxtransform import Generate, OnnxTransformer, Prompt
from tests import language_models as lm
from tests.helpers import columns

MODEL = lm.LanguageModel()
REVIEWS = pa.table(
    {
        "id": [1, 2, 3, 4],
        "review": ["the end", None, "é", "the end"],
        "stars": [5, 4, 3, 5],
        "day": [datetime.date(2024, 1, 2)] * 4,
    }
)
_WORD = {"type": "string", "maxLength": 3}
_FIELDS = {
    "mood": {"enum": ["good", "bad"]},
    "ok": {"type": "boolean"},
    "n": {"type": "integer", "minimum": 0, "maximum": 9},
    "day": {"type": "string", "format": "date"},
    "tags": {"type": "array", "items": _WORD, "minItems": 1, "maxItems": 2},
    "who": {"type": "object", "properties": {"name": _WORD}, "required": ["name"]},
}
RECORD = {"type": "object", "properties": _FIELDS, "required": [*_FIELDS]}


def writer(folder, schema=None):
    return OnnxTransformer(
        MODEL.save(folder),
        inputs=Prompt("{review} {stars} {day}"),
        outputs=Generate(schema, max_tokens=150 if schema else 6),
        keep=["id"],
        handle_missing="propagate",
    )


def texts():
    """The reference model's."""
    said = [f"{cell} 2024-01-02" for cell in ("the end 5", "é 3", "the end 5")]
    first, *rest = (MODEL.greedy(lm.encode(lm.chat(each)), 6) for each in said)
    rows = [
        (lm.decode(each[0]), each[1]) if each else (None, None) for each in (first, None, *rest)
    ]
    return dict(
        zip(
            ["id", "text", "complete"],
            [[1, 2, 3, 4], *map(list, zip(*rows, strict=True))],
            strict=True,
        )
    )


def records(step):
    """A table in memory gives these, and a row's record does not depend on the other rows."""
    found = columns(step.fit_transform(REVIEWS))
    assert [each is None for each in found["who"]] == [False, True, False, False]
    return found

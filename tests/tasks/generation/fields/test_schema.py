import dataclasses
import datetime
import enum
import pickle
import sys
from typing import Annotated, Any, Literal, NewType, NotRequired, Optional, TypedDict

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from pydantic import BaseModel, Field

from onnxtransform import SchemaError
from onnxtransform._tasks.generation.fields.schema import describe
from tests.record_schemas import records


def record(**fields):
    return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}  # fmt: skip


def with_field(schema, **more):
    return {**record(x=schema), **more}


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


@dataclasses.dataclass
class AsDataclass:
    type: "str"
    mood: Mood
    stars: int | None
    tags: list[str] = dataclasses.field(default_factory=list)


class AsModel(BaseModel):
    type: str = Field(alias="Kind")
    mood: Literal["good"] | Literal["bad"]
    stars: Optional[int] = None  # noqa: UP045
    tags: list[str] = []


class AsTypedDict(TypedDict):
    type: NewType("Name", str)
    mood: Literal[Mood.GOOD, Mood.BAD]
    stars: "NotRequired[int]"
    tags: list[str]


AS_JSON = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$id": "urn:review",
    "definitions": {"a/mood": {"oneOf": [{"const": "good"}, {"const": "bad"}]}},
    "properties": {
        "type": {"type": "string", "title": "Type"},
        "mood": {"allOf": [{"$ref": "#/definitions/a~1mood"}]},
        "stars": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": ["string"]}, "default": []},
    },
    "required": ["mood", "type"],
}
AS_DICT = {"type": str, "mood": Literal[tuple(np.array(["good", "bad"]))], "stars": None | int, "tags": list[str]}  # fmt: skip
EXPECTED = record(
    type={"type": "string"},
    mood={"type": "string", "enum": ["good", "bad"]},
    stars={"type": ["integer", "null"]},
    tags={"type": "array", "items": {"type": "string"}},
)


@pytest.mark.parametrize("schema", [AS_DICT, AsDataclass, AsModel, AsTypedDict, AS_JSON, EXPECTED])
def test_every_form_gives_the_same_plain_description(schema):
    description = describe(schema)
    assert description == EXPECTED
    assert list(description["properties"]) == ["type", "mood", "stars", "tags"]
    assert b"numpy" not in pickle.dumps(description)


@settings(max_examples=15)
@given(records(unbounded=True))
def test_a_model_is_read_as_pydantics_own_json_schema_is(model):
    description = describe(model)
    assert description == describe(model.model_json_schema()) == describe(description)


def test_constraints_and_descriptions_are_kept():
    @pydantic.dataclasses.dataclass
    class Line:
        count: pydantic.PositiveInt | None = Field(le=9, description="How many")
        code: pydantic.constr(pattern="^a+$", max_length=3) = "a"

    assert describe({"lines": pydantic.conlist(Line, max_length=2), "on": Annotated[datetime.date, "When"]}) == record(
        lines={
            "type": "array",
            "maxItems": 2,
            "items": record(
                count={"type": ["integer", "null"], "exclusiveMinimum": 0, "maximum": 9, "description": "How many"},
                code={"type": "string", "maxLength": 3, "pattern": "^a+$"},
            ),
        },
        on={"type": "string", "format": "date", "description": "When"},
    )  # fmt: skip


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["string", "null"], "enum": ["a"]}, {"type": "string", "enum": ["a"]}),
        ({"type": "string", "enum": ["a", None]}, {"type": "string", "enum": ["a"]}),
        ({"enum": [None, 1, 1]}, {"type": ["integer", "null"], "enum": [1, None]}),
        ({"enum": [1, 2.5]}, {"type": "number", "enum": [1.0, 2.5]}),
    ],
)
def test_a_literal_has_the_values_that_both_its_type_and_its_enum_admit(schema, expected):
    assert describe(with_field(schema)) == record(x=expected)


def test_a_plain_dataclass_has_the_constraints_that_pydantic_reads_from_it():
    @dataclasses.dataclass
    class Line:
        code: str = dataclasses.field(metadata={"max_length": 3, "unit": "none"})
        count: int = Field(ge=1, description="How many")

    expected = describe(pydantic.TypeAdapter(Line).json_schema())
    assert describe(Line) == expected
    assert [each.keys() - {"type"} for each in expected["properties"].values()] == [{"maxLength"}, {"minimum", "description"}]  # fmt: skip


@pydantic.with_config(str_max_length=3)
@dataclasses.dataclass
class Configured:
    x: str


class Validated(BaseModel):
    x: str

    @pydantic.field_validator("x")
    @classmethod
    def no_spaces(cls, value):
        return value


class Inherited(Validated):
    pass


class Lowered(BaseModel, str_to_lower=True):
    x: str


class Finished(BaseModel):
    x: str

    def model_post_init(self, _):
        pass


class Tree(BaseModel):
    children: list["Tree"]


@dataclasses.dataclass
class Chain:
    next: "Chain | None"


@dataclasses.dataclass
class Checked:
    x: int

    def __post_init__(self):
        pass


@dataclasses.dataclass
class Unresolved:
    x: "Elsewhere"  # noqa: F821


def doubling(levels):
    twice = {str(n): record(a={"$ref": f"#/$defs/{n + 1}"}, b={"$ref": f"#/$defs/{n + 1}"}) for n in range(levels)}  # fmt: skip
    return {"$ref": "#/$defs/0", "$defs": {**twice, str(levels): {"type": "boolean"}}}


def nested(levels, wrap, inner):
    return wrap(nested(levels - 1, wrap, inner)) if levels else inner


REFUSED = [
    (Validated, "Validated.no_spaces"),
    (Inherited, "Inherited.no_spaces"),
    (Lowered, "str_to_lower=True"),
    (Configured, "str_max_length=3"),
    (Finished, "model_post_init"),
    (Checked, "__post_init__"),
    (Unresolved, "Elsewhere"),
    (Tree, "'children'.*recursive, through Tree"),
    (Tree.model_json_schema(), "'children'.*recursive"),
    (Chain, "'next'.*recursive, through Chain"),
    (pydantic.RootModel[list[int]], "RootModel"),
    ({"x": Annotated[str, pydantic.AfterValidator(str.strip)]}, "'x'.*AfterValidator"),
    ({"x": pydantic.constr(to_upper=True)}, "'x'.*to_upper"),
    ({"x": Annotated[int, Field(json_schema_extra={"minimum": 3})]}, "json_schema_extra"),
    ({"x": Annotated[int, Field(max_length=3)]}, "maxLength"),
    ({"a": {"x": bytes}}, "'a.x'.*bytes"),
    ({"x": list}, "list.*not supported"),
    ({"x": dict[str, int]}, r"dict\[str, int\]"),
    ({"x": datetime.datetime}, "datetime"),
    ({"x": Any}, "Any"),
    ({"x": int | str}, "union of integer and string"),
    ({"x": Literal["a", 1]}, "do not fit one type"),
    ({"x": Literal[True, 2]}, "do not fit one type"),
    ({"x": Literal[2**63]}, "no column can hold"),
    ({"x": Literal["\ud800"]}, "not text"),
    ({"x": int, "y": ["a", "b"]}, "'y'.*not a type"),
    ({3: int}, "name 3"),
    ({"x": "str"}, "neither a dict of types nor"),
    ({}, "neither a dict of types nor"),
    (int, "not a record"),
    (list[AsDataclass], "not a record"),
    (with_field({"$ref": "https://example.com/x.json"}), "lies outside"),
    (with_field({"$ref": "#/$defs/x"}), "leads nowhere"),
    (with_field({"$ref": "#"}), "recursive"),
    (with_field({"type": "string", "$id": "x"}), r"\$id"),
    (with_field({"type": "string", "format": "email"}), "'email'"),
    (with_field({"type": "string", "not": {"const": ""}}), "'not'"),
    (with_field({"type": "string", "maxlength": 3}), "'maxlength'"),
    (with_field({"type": "string", "pattern": "^(?!a)"}), "(?s)'x'.*look-around"),
    (with_field({"type": "string", "pattern": "^aaa$", "maxLength": 2}), "'x'.*cannot be enforced"),
    (with_field({"type": "string", "minLength": 3, "maxLength": 2}), "above"),
    (with_field({"type": "str"}), "unknown type 'str'"),
    (with_field({"enum": ["a", "bb"], "maxLength": 1}), "'maxLength'"),
    (with_field({"enum": []}), "no values"),
    (with_field({"oneOf": [{"const": "a"}, {"enum": ["a", "b"]}]}), "overlap"),
    (with_field({"type": "array", "items": {"type": "string"}, "uniqueItems": True}), "uniqueItems"),
    (with_field({"type": "array"}), "without 'items'"),
    (with_field({"type": "number", "multipleOf": 0.5}), "multipleOf"),
    (with_field({"type": "number", "exclusiveMinimum": True}), "exclusiveMinimum"),
    (with_field({"type": "number", "minimum": 1, "exclusiveMaximum": 1}), "no value lies within"),
    (with_field({"type": "integer", "minimum": 2**63}), "no value lies within"),
    (with_field({"type": "integer", "minimum": 1, "maximum": 4, "multipleOf": 5}), "no value"),
    (with_field({}), "no 'type'"),
    (with_field(True), "names no type"),
    (with_field({"type": "object"}), "no fields"),
    (with_field({"type": "string"}, required=["y"]), "requires"),
    (with_field({"type": "string"}, **{"x-guidance": {"lenient": True}}), "x-guidance"),
    (doubling(14), "more than 2000 parts"),
    (nested(40, lambda inner: {"x": inner}, int), "levels deep"),
    (with_field(nested(40, lambda inner: {"anyOf": [inner]}, {"type": "string"})), "levels deep"),
]  # fmt: skip


@pytest.mark.parametrize(("schema", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_what_cannot_be_enforced_is_refused_by_name(schema, words):
    with pytest.raises(SchemaError, match=words) as raised:
        describe(schema)
    assert raised.value.hint


def test_a_refusal_names_the_column():
    with pytest.raises(SchemaError) as raised:
        describe({"fine": int, "address": {"lines": list[bytes]}})
    assert raised.value.column == "address"


def test_without_llguidance_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(ImportError, match=r"onnxtransform\[generate\]"):
        describe({"x": int})

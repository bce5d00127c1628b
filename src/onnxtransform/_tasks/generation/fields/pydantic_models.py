"""Read pydantic's models and constraints from closed lists, without importing it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from onnxtransform._core.errors import SchemaError, short
from onnxtransform._tasks.generation.fields.description import Path, refusal

_CONSTRAINTS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
    "min_length": "minLength",
    "max_length": "maxLength",
    "pattern": "pattern",
}
_SINGLE = {
    "Gt": "gt",
    "Ge": "ge",
    "Lt": "lt",
    "Le": "le",
    "MultipleOf": "multiple_of",
    "MinLen": "min_length",
    "MaxLen": "max_length",
}
_ALWAYS_MET = ("Strict", "AllowInfNan", "FailFast", "allow_inf_nan", "coerce_numbers_to_str")
# None of these changes which records are valid, or what they hold.
_HARMLESS_SETTINGS = {
    *("title", "extra", "frozen", "strict", "use_enum_values", "allow_inf_nan", "defer_build"),
    *("alias_generator", "populate_by_name", "validate_by_name", "validate_by_alias"),
    *("serialize_by_alias", "loc_by_alias", "from_attributes", "arbitrary_types_allowed"),
    *("validate_assignment", "validate_default", "revalidate_instances", "protected_namespaces"),
    *("use_attribute_docstrings", "hide_input_in_errors", "coerce_numbers_to_str"),
}
_DECORATORS = (
    *("validators", "field_validators", "root_validators", "model_validators"),
    *("field_serializers", "model_serializers", "computed_fields"),
)
_AFTERWARDS = "leave it out of the schema, and apply it to the columns afterwards."


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_root_model__")


def runs_code(path: Path, name: str) -> SchemaError:
    return refusal(path, f"runs {name}, which a grammar cannot enforce.", _AFTERWARDS)


def annotations(model: Any, path: Path) -> dict[str, Any]:
    """Give each field of a model, or of one of pydantic's dataclasses, with its constraints."""
    for group in _DECORATORS:
        for name in getattr(model.__pydantic_decorators__, group):
            raise runs_code(path, f"{model.__name__}.{name}")
    if is_model(model):
        settings, fields = model.model_config, model.model_fields
        if model.__pydantic_root_model__:
            fault = f"is the RootModel {model.__name__}, which names no field."
            raise refusal(path, fault, "use the type that it wraps.")
        if name := model.__pydantic_post_init__ or "__init__" * model.__pydantic_custom_init__:
            raise runs_code(path, f"{model.__name__}.{name}")
    else:
        settings, fields = {}, model.__pydantic_fields__
    check_settings(settings, path)
    return {name: Annotated[field.annotation, field] for name, field in fields.items()}


def check_settings(settings: Mapping[str, Any], path: Path) -> None:
    for key, value in settings.items():
        if key not in _HARMLESS_SETTINGS and value is not None and value is not False:
            fault = f"has the setting {key}={short(value)}, which is not supported."
            raise refusal(path, fault, _AFTERWARDS)


def notes_of(field: "dataclasses.Field[Any]") -> list[Any]:
    """Give what pydantic would read from the default and the metadata of a dataclass's field."""
    given = [field.default] if type(field.default).__name__ == "FieldInfo" else []
    limits = {_CONSTRAINTS[k]: v for k, v in field.metadata.items() if k in _CONSTRAINTS}
    return [field.metadata.get("description"), _Keywords(limits), *given]


@dataclasses.dataclass(frozen=True, eq=False)
class _Keywords:
    values: dict[str, Any]


def keywords(note: Any, path: Path) -> Iterator[tuple[str, Any]]:
    """Give the JSON Schema keywords for one note of ``Annotated``. A string describes the field."""
    name = type(note).__name__
    is_known = type(note).__module__.partition(".")[0] in ("pydantic", "annotated_types")
    if isinstance(note, str):
        yield "description", note
    elif isinstance(note, _Keywords):
        yield from note.values.items()
    elif note is None or (is_known and name in _ALWAYS_MET):
        return
    elif is_known and name in _SINGLE:
        yield _CONSTRAINTS[_SINGLE[name]], getattr(note, _SINGLE[name])
    elif is_known and name == "FieldInfo":
        if note.json_schema_extra:
            raise refusal(path, "has json_schema_extra, which is not supported.", "leave it out.")
        for each in (*note.metadata, note.description):
            yield from keywords(each, path)
    elif is_known and name in ("Interval", "Len", "StringConstraints"):
        for each in note:
            yield from keywords(each, path)
    elif is_known and name == "_PydanticGeneralMetadata":
        for key, value in vars(note).items():
            if key in _CONSTRAINTS and value is not None:
                yield _CONSTRAINTS[key], value
            elif key not in _ALWAYS_MET and value is not None and value is not False:
                raise refusal(path, f"has {key}, which a grammar cannot enforce.", _AFTERWARDS)
    else:
        raise refusal(path, f"has a {name}, which a grammar cannot enforce.", _AFTERWARDS)

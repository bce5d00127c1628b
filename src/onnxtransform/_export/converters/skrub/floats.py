"""ToFloat, which gives float32 for numbers and for the strings that spell one."""

from onnxtransform._core.types import FLOAT32, FLOAT64, STRING
from onnxtransform._export import strings
from onnxtransform._export.converters.skrub.cleaning import column_of, is_pandas, note_texts
from onnxtransform._export.features import Feature, as_matrix, matrix_features
from onnxtransform._export.step import Declined, PipelineStep

_SHORT = r"[+-]?(?:[0-9]{1,15}|[0-9]{1,15}\.0?|[0-9]{0,9}\.[0-9]{1,6})"
"""Any parser finds the double nearest to these, and that rounds to the nearest float32."""
_LONG = r"[+-]?(?:0|[1-9][0-9]{0,30})?(?:[0-9]|\.[0-9]{1,40})"
_SCIENTIFIC = r"[+-]?[1-9][0-9]{0,15}(?:\.[0-9]{0,40})?[eE][+-]?[0-9]{1,2}"
_INFINITE = r"(?i:[+-]?inf(?:inity)?)"
_MAYBE = (
    r"(?i)[\s\v+-]*(?:(?:\d+\.?\d*|\.\d+)[\s\v]*(?:[ed][\s\v+-]*\d+)?|inf|infinity)"
    r"[\s\v]*(?:\x00.*)?"
)
"""No library finds a number in a string of any other form."""
_HARD = "0|-0.5|+7|007|.5|5.| 12|12 |1e3|1.5E-3|16777217|1,5|x"


def to_float(step: PipelineStep) -> list[Feature]:
    (feature,) = step.inputs
    if getattr(step.estimator, "_needs_str_replace", False):
        raise Declined(
            "no converter reads numbers with separators of their own or with parentheses",
            "convert that column to numbers before the pipeline",
        )
    if feature.dtype == STRING:
        feature = _parsed(step, feature)
    return [feature.cast(FLOAT32).giving(FLOAT32)]


def _parsed(step: PipelineStep, feature: Feature) -> Feature:
    """Give doubles, and NaN for a string that is no number.

    The libraries and ONNX Runtime may differ in the last bits of a long number's double. A row
    fails where that could change the float32, and where the libraries' own grammar is in doubt.
    """
    add, name = step.add, feature.field.name
    if not is_pandas(step) and str(column_of(step).dtype) != "String":
        raise Declined("it reads the codes of a categorical column", "pass that column as strings")
    texts = as_matrix(add, [feature], STRING)
    padding = r"[ \t]*" if is_pandas(step) else ""

    def matches(*patterns: str) -> str:
        return strings.matches(add, texts, f"{padding}(?:{'|'.join(patterns)}){padding}")

    finite = f"{padding}(?:{_SHORT}|{_LONG}|{_SCIENTIFIC}){padding}"
    is_number = strings.matches(add, texts, f"{finite}|{_INFINITE}")
    values = add.cast(add("Where", is_number, texts, add.constant("NaN", STRING)), FLOAT64)
    # pandas counts the zeros after the point among the 17 digits that it reads.
    is_cut = matches(r"[+-]?0?\.0[0-9]{15,}")
    lost = add("Mul", add.cast(is_cut, FLOAT64), add.constant(1e-16))
    margin = add("Add", add("Mul", add("Abs", values), add.constant(2.0**-48)), lost)
    low, high = (add.cast(add(each, values, margin), FLOAT32) for each in ("Sub", "Add"))
    is_close = add("And", add("Less", low, high), add("Not", matches(_SHORT, r"[+-]?0\.0+")))
    is_odd = add("And", strings.matches(add, texts, _MAYBE), add("Not", is_number))
    reason = f"a number in column {name} that it cannot read exactly; pass that column as numbers"
    step.guard(add("Or", is_close, is_odd), reason)
    step.may_fail("a text with a long or an unusual number")
    step.export.with_nan.add(values)
    note_texts(
        step, feature, [each for each in _HARD.split("|") if padding or each == each.strip()]
    )
    return matrix_features(values, 1, FLOAT64, FLOAT32)[0]

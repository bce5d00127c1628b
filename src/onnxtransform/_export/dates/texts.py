"""Read dates from text of one fixed format. Any other text fails on its row."""

import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from onnx import helper

from onnxtransform._core.times import PER_DAY, TimeType
from onnxtransform._core.types import FLOAT64, INT64, STRING
from onnxtransform._export.dates import gregorian
from onnxtransform._export.dates.clocks import in_zone
from onnxtransform._export.dates.columns import TimeColumn
from onnxtransform._export.dates.hard_dates import as_texts
from onnxtransform._export.dates.parts import MONTH_NAMES
from onnxtransform._export.dates.terms import Term, constant, made_in
from onnxtransform._export.dates.zones import fixed_offset
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.fields import ML
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT, NONE_TEXT

_OPSET = 20  # of RegexFullMatch and StringSplit
_HINT = "convert the column to dates before the pipeline"


class _Directive(NamedTuple):
    padded: str
    """Its pattern with all its digits."""
    digits: int
    """It is 0 if the width varies."""
    short: str = ""
    """The further pattern that it may have between separators."""
    words: Sequence[str] = ()


def _of_words(words: Sequence[str]) -> _Directive:
    return _Directive("|".join(words), 0, words=words)


_DIRECTIVES = {
    "Y": _Directive("[1-9][0-9]{3}", 4),
    "y": _Directive("[0-9]{2}", 2),
    "m": _Directive("0[1-9]|1[0-2]", 2, "|[1-9]"),
    "d": _Directive("0[1-9]|[12][0-9]|3[01]", 2, "|[1-9]"),
    "H": _Directive("[01][0-9]|2[0-3]", 2, "|[0-9]"),
    "I": _Directive("0[1-9]|1[0-2]", 2, "|[1-9]"),
    "M": _Directive("[0-5][0-9]", 2),
    "S": _Directive("[0-5][0-9]", 2),
    "f": _Directive("[0-9]{1,6}", 0),
    "p": _of_words(["AM", "PM"]),
    "b": _of_words([name[:3] for name in MONTH_NAMES]),
    "B": _of_words(MONTH_NAMES),
}
_LETTERS = r"[Yy][mbB]d(H(M(Sf?)?)?|I(M(Sf?)?)?p)?"
"""The directives that a format may have, in the order of ``_ORDER``."""
_ORDER = "YymbBdHIMSfp"


def inferred_format(texts: Iterable[Any]) -> str:
    """The format that ``pd.to_datetime`` infers, if no other first row would change it."""
    guess = sys.modules["pandas"].tseries.api.guess_datetime_format
    first = next((each for each in texts if isinstance(each, str) and each), None)
    found = guess(str(first)) if first else None
    if not found or not re.match(r"%Y[-/.]?%m[-/.]?%d|%m/%d/%Y", found):
        raise Declined(
            "pandas infers the format of these dates from the first row of each table",
            "pass format= to pd.to_datetime",
        )
    return str(found)


def offset_in(texts: Iterable[Any]) -> str:
    """The first text's offset from UTC, as it is written there."""
    ends = (re.search(r"(Z|[+-]\d\d:?\d\d)$", each) for each in texts if isinstance(each, str))
    return next((each[0] for each in ends if each), "Z")


def parse(
    step: PipelineStep,
    feature: Feature,
    format: str,
    unit: str = "us",
    offset: str | None = None,
) -> Feature:
    """``format`` is that of ``strptime``. A null and an empty text give NaT.

    A format may end in ``%z``. Then ``offset`` is the text that all rows must have there, such as
    "Z" or "+01:00", and the dates have that zone.
    """
    if feature.field.dtype != STRING:
        raise Declined(f"it reads dates from column {feature.field.name!r}, which is no text")
    zone, layout = None, format
    if format.endswith("%z") and (found := re.fullmatch(r"Z|([+-]\d\d):?(\d\d)", offset or "")):
        zone = f"{found[1]}:{found[2]}" if found[1] else "UTC"
        zone, layout = zone if fixed_offset(zone) else "UTC", format[:-2] + found[0]
    runs = _runs(layout)
    if unit not in PER_DAY or ("%f" in layout and PER_DAY[unit] < PER_DAY["us"]):
        raise Declined(f"it reads dates in the unit {unit!r}", _HINT)
    add, name = step.add, feature.field.name
    add.opset = max(add.opset, _OPSET)
    step.may_fail(f"a text that is no date of the format {layout}")
    step.export.values.setdefault(feature.field, []).extend(as_texts(layout))
    text = Term(add, as_matrix(add, [feature], STRING), STRING)
    matches = text.node("RegexFullMatch", pattern=_pattern(runs))
    missing = _position(text, [MISSING_TEXT, NONE_TEXT, ""]) > -1
    numbers = _numbers(text.unless(~matches, as_texts(layout)[0]), runs)
    days, exists = _days(numbers)
    time = TimeType("timestamp", unit)
    ticks = days.cast(INT64) * time.per_day
    if (rest := _time_of_day(numbers, time)) is not None:
        ticks += rest.cast(INT64)
    column = TimeColumn(step, name, time, ticks, missing)
    column.refuse(~(matches & exists), f"a text that is no date of the format {layout}")
    if unit == "ns":
        column.refuse_beyond_range((days.node("Abs") + 1) * time.per_day)
    return in_zone(column, zone).feature()


def _runs(layout: str) -> list[tuple[str, str]]:
    """Each run of adjacent directives as their letters, with the literal text after it."""
    runs = [(a[1::2], b) for a, b in re.findall(r"((?:%.)+)([^%]*)", layout)]
    letters = "".join(each for each, _ in runs)
    is_listed = (
        layout.startswith("%")
        and not layout.endswith("%")
        and set(letters) <= set(_DIRECTIVES)
        and re.fullmatch(_LETTERS, "".join(sorted(letters, key=_ORDER.index)))
    )
    if not is_listed or not all(itertools.starmap(_can_be_split, runs)):
        raise Declined(f"the format of dates {layout!r} is not listed", _HINT)
    return runs


def _can_be_split(letters: str, separator: str) -> bool:
    own = [_DIRECTIVES[each] for each in letters]
    has_widths = len(own) == 1 or all(each.digits for each in own)
    is_apart = not separator[:1].isdigit() and not (own[-1].words and separator[:1].isalpha())
    return has_widths and is_apart and separator.isascii()


def _pattern(runs: list[tuple[str, str]]) -> str:
    pattern = ""
    for letters, separator in runs:
        for each in map(_DIRECTIVES.__getitem__, letters):
            pattern += f"(?:{each.padded}{each.short * (len(letters) == 1)})"
        pattern += "".join(f"\\x{ord(each):02x}" for each in separator)
    return pattern


def _position(text: Term, words: Sequence[str]) -> Term:
    """The position among the words, or -1."""
    text.add.require(ML, 2)
    table = {"keys_strings": tuple(words), "values_int64s": tuple(range(len(words)))}
    return text.node("LabelEncoder", dtype=INT64, domain=ML, default_int64=-1, **table)


def _numbers(text: Term, runs: list[tuple[str, str]]) -> dict[str, Term]:
    """The number of each directive, as a double. All texts have the format."""
    pieces = []
    for separator, group in itertools.groupby(runs, lambda run: run[1]):
        if not separator:
            pieces.append(text)
            break
        *found, text = _split(text, separator, len(list(group)))
        pieces += found
    numbers = {}
    for (letters, _), piece in zip(runs, pieces, strict=True):
        if words := _DIRECTIVES[letters[0]].words:
            numbers[letters] = _position(piece, words).cast(FLOAT64)
        elif letters == "f":
            fraction = constant(text.add, "0.", STRING).node("StringConcat", piece).cast(FLOAT64)
            numbers[letters] = (fraction * 10**6 + 0.5).floor()
        else:
            number = piece.cast(INT64).cast(FLOAT64)
            for letter in letters[:0:-1]:
                size = 10 ** _DIRECTIVES[letter].digits
                numbers[letter], number = number % size, number // size
            numbers[letters[0]] = number
    return numbers


def _split(text: Term, separator: str, count: int) -> list[Term]:
    """The texts before the first separators, and last what remains."""
    add, key = text.add, ("split", text.tensor, separator, count)
    if key not in made_in(add):
        outputs = [add.fresh("pieces"), add.fresh("counts")]
        options: dict[str, Any] = {"delimiter": separator, "maxsplit": count}
        add.graph.node.append(helper.make_node("StringSplit", [text.tensor], outputs, **options))
        matrix = add.reshape(outputs[0], [-1, count + 1])
        made_in(add)[key] = [add.slice(matrix, n, n + 1, 1) for n in range(count + 1)]
    return [Term(add, each, STRING) for each in made_in(add)[key]]


def _days(numbers: dict[str, Term]) -> tuple[Term, Term]:
    """The days since 1970, and whether the month has such a day."""
    year = numbers.get("Y") or (numbers["y"] + 31) % 100 + 1969
    month = numbers.get("m") or (numbers.get("b") or numbers["B"]) + 1
    days = gregorian.first_of_month(year, month) + numbers["d"] - 1
    return days, days < gregorian.first_of_month(year, month + 1)


def _time_of_day(numbers: dict[str, Term], time: TimeType) -> Term | None:
    hour = numbers["I"] % 12 + numbers["p"] * 12 if "I" in numbers else numbers.get("H")
    if hour is None or time.unit == "D":
        return None
    ticks = hour * (time.per_day // 24)
    for letter, per_day in (("M", 24 * 60), ("S", PER_DAY["s"]), ("f", PER_DAY["us"])):
        if letter in numbers:
            ticks += numbers[letter] * (time.per_day // per_day)
    return ticks

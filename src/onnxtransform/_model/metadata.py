"""What ``to_onnx`` records in a model's metadata, because a graph cannot say it."""

import functools
import json
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.times import TimeType

KEY = "onnxtransform"
MISSING_TEXT, NONE_TEXT = "<missing>", "<missing:None>"
"""scikit-learn's imputers and encoders tell NaN from None, so each has its own marker."""
NA_TEXT = "<missing:NA>"
"""The marker for pd.NA, where the source takes that for a category that it has not seen."""
MISSING_INTEGER = -(2**53 - 1)
"""A double holds it exactly, so a graph may look for it after a cast."""


class Markers(NamedTuple):
    """What an input is fed in place of each kind of null."""

    nan: str | int
    none: str | int
    null: str | int
    """The marker for a table with only one kind of null: Arrow, Polars, or rows as dicts."""


class Width(NamedTuple):
    """The floats that an input had in X, where another width may move a value over a threshold."""

    bits: int
    computes: bool
    """Whether the source computes in that width. If not, it takes any number that they hold."""
    integers: str | None = None
    """The type of X's integers, if feature code gets them. A narrower one could wrap around."""


class Limits(NamedTuple):
    """The numbers that the source takes in one column. Both bounds are among them."""

    least: float | None
    """The lower bound, or None if there is none, so that an infinity passes."""
    greatest: float | None
    takes_nan: bool
    refused: tuple[float, ...] = ()
    """Single numbers between the bounds that it refuses, such as 0 before a logarithm."""


@dataclass(frozen=True)
class Metadata:
    missing: dict[str, Markers] = field(default_factory=dict)
    """The markers by input. An input that is not listed takes no null, unless it holds floats."""
    classes: list[Any] | None = None
    """The class labels, in the order of the scores."""
    class_positions: str | None = None
    """The tensor with the position of each row's label in ``classes``."""
    probabilities: str | None = None
    """"exclusive" if they add up to 1, "independent" if not, "margins" for those of a
    decision_function, and None for other scores."""
    limits: dict[str, list[Limits]] = field(default_factory=dict)
    """Each numeric input's limits: an entry for each value in a row, or one for all of them."""
    stored_zero: float | str | None = None
    """Set if the graph reads 0 as a cell that a sparse matrix lacks. A zero that the matrix stores
    is fed as this number, or is "refused". With "kept" it is fed as it is, and an absent cell as
    NaN."""
    columns: list[str] | None = None
    """The names that the source knows for the columns of the one input, if that is a matrix."""
    output_names: dict[str, list[str]] | None = None
    """For each output that is a matrix, the source's names for its columns, or its classes."""
    saved_by: str | None = None
    """The library from whose saved file the graph was made. Its rules for reading a table apply."""
    categorical: dict[str, str] | None = None
    """For each input of such a graph that has named categories: "text", "numbers", "codes" for
    numbers that equal their codes, or "doubtful" if they may be those of another column."""
    times: dict[str, TimeType] | None = None
    """The inputs that take dates or durations, as int64."""
    own_units: bool | None = None
    """Whether the source reads them as integers, so that its result depends on their units."""
    widths: dict[str, Width] | None = None
    """The inputs in which the width of a float can matter beyond rounding."""
    pandas_na: dict[str, str | None] | None = None
    """For each input in which the source does not take pd.NA as NaN, the marker to feed in its
    place, or None if there is none. In an input of numbers, this is only about objects."""
    fractions: list[str] | None = None
    """The inputs of integers that take no null, and that the source only reads as floats."""
    sparse: bool | None = None
    """Whether X was a sparse matrix, if the source gives other results for the other kind."""
    margins: str | None = None
    """The tensor of doubles that equals the source's ``decision_function``, if it has one."""

    @functools.cached_property
    def text_markers(self) -> list[str]:
        groups = [*self.missing.values(), (self.pandas_na or {}).values()]
        return list({marker for each in groups for marker in each if isinstance(marker, str)})

    def with_nulls(self, output: Any) -> Any:
        """A marker that reaches an output of strings is the null that it was fed for."""
        if not (self.text_markers and isinstance(output, np.ndarray) and output.dtype == object):
            return output
        return np.where(np.isin(output, self.text_markers), np.array(None), output)

    def write(self, proto: onnx.ModelProto) -> None:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        for key in given.keys() & _RECORDS.keys():
            given[key] = {name: record._asdict() for name, record in given[key].items()}
        others = {each.key: each.value for each in proto.metadata_props}
        onnx.helper.set_model_props(proto, others | {KEY: json.dumps(given)})


_RECORDS = {"missing": Markers, "times": TimeType, "widths": Width}
"""The keys that hold a record for each input."""


def read_metadata(proto: onnx.ModelProto) -> Metadata | None:
    """Read what ``to_onnx`` stored, or give None for a model that it did not write."""
    text = next((each.value for each in proto.metadata_props if each.key == KEY), None)
    if text is None:
        return None
    try:
        given = json.loads(text)
        for key in {"missing", *given.keys() & _RECORDS.keys()}:
            given[key] = {name: _RECORDS[key](**record) for name, record in given[key].items()}
        if not all(each.is_valid for each in given.get("times", {}).values()):
            raise ValueError
        if not isinstance(given.get("margins", ""), str):
            raise ValueError
        limits = {
            name: [Limits(*each[:3])._replace(refused=tuple(*each[3:])) for each in entries]
            for name, entries in given.pop("limits", {}).items()
        }
        return Metadata(limits=limits, **given)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ModelError(
            f"The model's metadata {KEY!r} is {short(text)}, which this release cannot read.",
            "upgrade onnxtransform, or export the model again.",
        ) from None

"""Find the columns that the lists of LightGBM's ``pandas_categorical`` belong to.

The file has a list for each categorical column of the frame, in their order, but not their names.
They are usually the features that LightGBM split as categorical. But it splits an ordered column as
a number, and ``categorical_feature`` may name plain numbers. So a list fits any feature whose
values in training could be its codes. A table shows a wrong choice for a list of words, since text
and numbers are not taken for each other. It does so for a list of numbers only by its types.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import listing
from onnxtransform._model.boosters.lightgbm import LightGBMModel
from onnxtransform._model.boosters.saved import EXPORT_IT, Categories, Unreadable, numbers

_KEY, _END = "pandas_categorical:", "end of parameters"
_DECLARED = re.compile(r"\[categorical_feature: ([\d,]+)\]")
_LIKE_A_NUMBER = re.compile(r"[-+.\d\seE]*|\s*[-+]?(true|false|nan?|null|inf)\s*", re.IGNORECASE)


class _Training(NamedTuple):
    """What the file says of one feature."""

    declared: bool
    """Whether LightGBM took it as categorical."""
    codes: float | None
    """The least length of a list whose codes it could hold, or None if it had only one value."""

    def fits(self, length: int) -> bool:
        return self.codes is None or self.codes <= length

    def fills(self, length: int) -> bool:
        return self.declared if self.codes is None else self.codes == length


_Test = Callable[[_Training, int], bool]
_MOST_USUAL_FIRST: list[_Test] = [
    lambda feature, length: feature.declared and feature.fits(length),
    lambda feature, length: feature.declared and feature.fills(length),
    lambda feature, length: feature.fits(length) if feature.declared else feature.fills(length),
    _Training.fills,
    _Training.fits,
]


def named_categories(model: LightGBMModel) -> dict[int, Categories]:
    """Give the categories by the position of their column."""
    if not (lists := _lists(model.footer)):
        return {}
    found = _DECLARED.search(model.footer)
    declared = set(found[1].split(",")) if found else set()
    features = [_training(each, str(place) in declared) for place, each in enumerate(model.ranges)]
    lengths = [*map(len, lists)]
    first, last = _extremes(features, lengths, _Training.fits)
    if not first:
        raise Unreadable("its pandas_categorical fits none of its features", EXPORT_IT)
    choices = (_extremes(features, lengths, test) for test in _MOST_USUAL_FIRST)
    if not (places := next((early for early, late in choices if early and early == late), None)):
        pair = next(pair for pair in zip(first, last, strict=True) if pair[0] != pair[1])
        raise Unreadable(
            f"it does not say whether the categories {listing(lists[first.index(pair[0])])} are "
            f"those of {' or of '.join(repr(model.names[place]) for place in pair)}",
            EXPORT_IT,
        )
    return {
        place: Categories(values, doubtful=early != late and not _shows_itself(values))
        for place, values, early, late in zip(places, lists, first, last, strict=True)
    }


def _lists(footer: str) -> list[list[Any]]:
    _, found, rest = footer.partition("\n" + _END)
    if not found:
        raise Unreadable("it is truncated after its trees, where it keeps its categories")
    if not (rest := rest.strip()):  # only the Python package writes that line
        return []
    try:
        lists = json.loads(rest.removeprefix(_KEY)) or []
    except (RecursionError, ValueError):
        raise Unreadable("it is truncated or damaged in its pandas_categorical") from None
    if not isinstance(lists, list) or not all(isinstance(each, list) for each in lists):
        raise Unreadable("its pandas_categorical is not a list of lists")
    return lists


def _training(saved: str, declared: bool) -> _Training:
    if saved == "none":
        return _Training(declared, None)
    values = numbers("feature_infos", saved.strip("[]").split(":"))
    if not saved.startswith("["):
        return _Training(True, values.max() + 1)
    are_codes = values.min() >= 0 and (values == np.floor(values)).all()
    return _Training(False, values.max() + 1 if are_codes else np.inf)


def _extremes(
    features: list[_Training], lengths: list[int], test: _Test
) -> tuple[list[int], list[int]]:
    """Give the earliest and the latest features that the lists can have in order, if any."""

    def taken(places: Iterable[int], lengths: list[int]) -> list[int]:
        found: list[int] = []
        for place in places:
            if len(found) < len(lengths) and test(features[place], lengths[len(found)]):
                found.append(place)
        return found if len(found) == len(lengths) else []

    places = range(len(features))
    return taken(places, lengths), taken(reversed(places), lengths[::-1])[::-1]


def _shows_itself(values: list[Any]) -> bool:
    """Whether a wrong choice of column is an error for any table, or else changes nothing."""
    are_words = all(isinstance(each, str) for each in values) and not all(
        _LIKE_A_NUMBER.fullmatch(each) for each in values
    )
    return are_words or values == [*range(len(values))]

"""The categories behind CatBoost's hashes. A model keeps only those, so the values come from X."""

import functools
import json
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import STRING, Array
from onnxtransform._export.features import Feature
from onnxtransform._export.operations import ReplaceText
from onnxtransform._export.step import Declined

PASS_TRAINING_DATA = "pass an X that has every category, such as the training data"
_WORD = 2**64
_MULTIPLIER = 0x4906BA494954CB65
"""The key of a combination starts at 0, and each value makes it m * (key + m * value)."""
_BITS = np.array([0, 1], np.uint64)
_MOST_LISTED, _MOST_TRIED, _TRIED_AT_ONCE = 2**22, 2**28, 2**20


def saved_as_json(model: Any, pool: Any = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return dict(json.loads(path.read_bytes()))


def signed(hashes: Any) -> Array:
    """A hash has 32 bits, which CatBoost writes signed in one place and unsigned in another."""
    return np.asarray(hashes, np.int64).astype(np.int32)


class HashedColumn(NamedTuple):
    """A categorical column. A category's code is the position of its hash."""

    feature: Feature
    categories: list[Any]
    codes: Array
    """The code of each category. Two of them share one if their hashes collide."""
    hashes: Array
    rows: Array
    """The code in each row of X."""

    @classmethod
    def of(cls, feature: Feature, cells: Array, declared: Sequence[Any]) -> "HashedColumn":
        """``declared`` are the categories of the column's type, which its cells may lack."""
        filled = [each.new for each in feature.operations if isinstance(each, ReplaceText)]
        values = cells.tolist()
        categories = [*dict.fromkeys([*values, *declared, *filled])]
        texts = [_spelled(feature, each) for each in categories]
        hashes, codes = np.unique(_hashes_of(texts), return_inverse=True)
        code_of = dict(zip(categories, codes.tolist(), strict=True))
        rows = np.array([code_of[each] for each in values], int)
        return cls(feature, texts if feature.dtype == STRING else categories, codes, hashes, rows)

    def code_of(self, hashed: int) -> int:
        if not len(found := np.flatnonzero(self.hashes == signed(hashed))):
            raise Declined(
                f"it tests for a category of column {self.feature.field.name!r} that X does not "
                "have, and keeps only its hash",
                PASS_TRAINING_DATA,
            )
        return int(found[0])


def _spelled(feature: Feature, category: Any) -> str:
    """The text that CatBoost hashes."""
    if isinstance(category, str):
        return category
    if isinstance(category, int | np.integer | np.bool_) and abs(int(category)) < 2**63:
        return str(int(category))
    raise Declined(
        f"its categorical column {feature.field.name!r} has the value {short(category)}",
        "convert that column to strings",
    )


@functools.cache
def _stand_in() -> Any:
    """CatBoost shows hashes only when it saves a model, and a tiny one is saved at once."""
    options = {"iterations": 1, "thread_count": 1, "allow_writing_files": False, "verbose": 0}
    return sys.modules["catboost"].CatBoost(options).fit([["a"], ["b"]], [0, 1], cat_features=[0])


def _hashes_of(texts: Sequence[str]) -> Array:
    """CatBoost lists one text for each hash, so any that collide are asked for again."""
    found: dict[str, int] = {}
    while pending := [[text] for text in texts if text not in found]:
        pool = sys.modules["catboost"].Pool(np.array(pending, object), cat_features=[0])
        listed = saved_as_json(_stand_in(), pool)["features_info"]["cat_features_hash"]
        found |= {each["value"]: each["hash"] for each in listed}
        if not any(text in found for (text,) in pending):
            raise Declined(f"it does not say how it hashes the category {short(pending[0][0])}")
    return signed([found[text] for text in texts])


def digits_of(keys: Array, columns: Sequence[HashedColumn], bits: int) -> Array:
    """Find the codes and the bits that each key of a table was made from, as a row for each key.

    A key that no categories of X give stands for one that X lacks, which must not pass for unseen.
    """
    values = [each.hashes.astype(np.int64).view(np.uint64) for each in columns] + [_BITS] * bits
    # The key is linear in its values.
    terms = [
        each * np.uint64(pow(_MULTIPLIER, len(values) + 1 - place, _WORD))
        for place, each in enumerate(values)
    ]
    digits = np.full((len(keys), len(terms)), -1)
    sizes, listed = [len(each) for each in terms], list[int]()
    for place in np.argsort(sizes)[::-1].tolist():
        if not listed or sizes[place] * math.prod(sizes[p] for p in listed) <= _MOST_LISTED:
            listed.append(place)
    if math.prod(sizes) > len(columns[0].rows):
        # Training data has each combination in one of its rows, which spares a longer search.
        _search(keys, terms, {p: each.rows for p, each in enumerate(columns)}, digits)
    if (digits < 0).any():
        _search(keys, terms, _all_digits(terms, listed), digits)
    if (digits < 0).any():
        names = " and ".join(repr(each.feature.field.name) for each in columns)
        what = "combination of the columns" if len(columns) > 1 else "category of column"
        raise Declined(
            f"it has target statistics for a {what} {names} that X does not have, and keeps only "
            "its hash",
            PASS_TRAINING_DATA,
        )
    return digits


def _all_digits(terms: Sequence[Array], places: Sequence[int]) -> dict[int, Array]:
    grid = np.indices([len(terms[place]) for place in places])
    return {place: each.ravel() for place, each in zip(places, grid, strict=True)}


def _sums(terms: Sequence[Array], digits: dict[int, Array]) -> Array:
    return sum((terms[place][each] for place, each in digits.items()), np.zeros(1, np.uint64))


def _search(keys: Array, terms: Sequence[Array], listed: dict[int, Array], digits: Array) -> None:
    """Fill in the digits of each key that is a listed combination plus any of the other terms."""
    pending = np.flatnonzero(digits[:, 0] < 0)
    places = [place for place in range(len(terms)) if place not in listed]
    count = math.prod(len(terms[place]) for place in places)
    if count > _MOST_LISTED or count * len(pending) > _MOST_TRIED:
        return
    others = _all_digits(terms, places)
    (sums, firsts), rest = np.unique(_sums(terms, listed), return_index=True), _sums(terms, others)
    for some in np.array_split(pending, count * len(pending) // _TRIED_AT_ONCE + 1):
        wanted = keys[some, None] - rest
        nearest = np.searchsorted(sums, wanted) % len(sums)
        key, other = np.nonzero(sums[nearest] == wanted)
        for place, each in listed.items():
            digits[some[key], place] = each[firsts[nearest[key, other]]]
        for place, each in others.items():
            digits[some[key], place] = each[other]

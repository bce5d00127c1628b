"""Feed token ids, and their mask, types and positions, from a column of text or a pair."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onnxtransform._bindings.binding import PaddableBinding, Slot
from onnxtransform._bindings.feeder import Feeder
from onnxtransform._bindings.graph_casts import done_outside_onnx
from onnxtransform._casters import cells as c
from onnxtransform._casters.strings import StringCaster
from onnxtransform._casters.tokenizer import Tokens, shared_tokenizer
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Piece, Rows, positions, row_count, single_columns
from onnxtransform._core.errors import CastError, counted, listing
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array

_WINDOW_TOKENS = 2**19  # 2.5 MiB
_USUAL_LENGTH = 512
_TEXTS_AT_ONCE = 128
_TRIAL_TOKENS = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class TextBinding(PaddableBinding):
    kind = "text"

    companions: dict[str, str]
    """The inputs that get the "types" and the "positions" of the tokens."""
    options: dict[str, Any]
    """The tokenizer as plain data, and ``max_length``."""
    pad_left: bool = False
    """Whether a row of fixed length is padded at its start, for a model that reads its end."""

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "TextFeeder":
        return TextFeeder(self, slot, pieces, notices)

    def check_exportable(self, slot: Slot) -> None:
        raise done_outside_onnx(self, "Text", "tokenizing", "token ids")

    def sources(self) -> dict[str, str]:
        most = self.options["max_length"]
        tokens = f"the tokens of {listing(self.columns)}" + (f", at most {most}" if most else "")
        others = {name: f"the {role} of {self.input!r}" for role, name in self.companions.items()}
        return {**super().sources(), self.input: tokens, **others}

    def for_trials(self) -> Self:
        """Texts are cut short, so that rows have one length and there is room to pad them."""
        most = min(self.options["max_length"] or _TRIAL_TOKENS, _TRIAL_TOKENS)
        return replace(self, options={**self.options, "max_length": most})

    @property
    def takes_whole_cells(self) -> bool:
        return False

    @property
    def fed_inputs(self) -> list[str]:
        return [*super().fed_inputs, *self.companions.values()]


class TextFeeder(Feeder[TextBinding]):
    """Tokenizes a window of rows at a time, and keeps each distinct result once."""

    def __init__(
        self, binding: TextBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        self._columns = single_columns(pieces)
        self._tokenizer = shared_tokenizer(slot.shared, self.binding.options)
        self._most: int | None = self.binding.options["max_length"]
        self.window_rows = max(_WINDOW_TOKENS // (self._most or _USUAL_LENGTH), _TEXTS_AT_ONCE)
        self._rows = self._identities = self._lengths = np.zeros(0, np.intp)
        self._tokens: list[Tokens] = []

    def described_input(self) -> str:
        return "fed by Text"

    def _encoded(self, rows: Array) -> Iterator[tuple[Tokens, bool]]:
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            part, texts = rows[start : start + _TEXTS_AT_ONCE], []
            for name, values in self._columns:
                with self.blaming(name, part):
                    texts.append(StringCaster().cast(c.take(values, part)))
            encode = functools.cache(functools.partial(self._tokenizer.encode, most=self._most))
            yield from map(encode, zip(*texts, strict=True))

    def start_window(self, rows: Rows) -> None:
        self._rows, self._tokens = positions(rows), []
        self._identities = np.empty(len(self._rows), np.intp)
        seen: dict[Tokens, int] = {}
        counts, subject = self.notices.counts, (self.binding.input, "truncated")
        counts.setdefault(subject, 0)
        for done, (tokens, cut) in enumerate(self._encoded(self._rows)):
            self._identities[done] = seen.setdefault(tokens, len(seen))
            counts[subject] += cut
            if not tokens.length:
                raise CastError(
                    f"Column {self._names} has an empty text in row {self._rows[done]}, for which "
                    f"the tokenizer gives model input {self.binding.input!r} no token.",
                    "pass handle_missing='propagate' for a null result in such rows.",
                    row=int(self._rows[done]),
                )
        self._tokens = list(seen)
        self._lengths = np.array([tokens.length for tokens in seen], np.intp)
        if count := counts[subject]:
            self.notices.messages[subject] = (
                f"{counted(count, 'text')} in column {self._names} "
                f"{'was' if count == 1 else 'were'} truncated to {self._most} tokens.\nHint: split "
                "long texts, or pass a larger Text(..., max_length=) if the model takes one."
            )

    @property
    def _names(self) -> str:
        return listing(self.binding.columns)

    def identities(self, rows: Rows) -> Array:
        return self._identities[np.searchsorted(self._rows, positions(rows))]

    def lengths(self, rows: Rows) -> Array:
        return self._lengths[self.identities(rows)]

    def shapes(self, rows: Rows) -> Array:
        fixed = self.binding.shape[0]
        return np.full((row_count(rows), 1), fixed) if fixed else self.lengths(rows)[:, None]

    def missing(self, rows: Rows) -> Array:
        found: Array = np.any(
            [c.nulls(c.take(values, rows)) for _, values in self._columns], axis=0
        )
        if not self._tokenizer.special_tokens(len(self._columns)):
            present = positions(rows)[~found]
            found[~found] = [not tokens.length for tokens, _ in self._encoded(present)]
        return found

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        tokens = [self._tokens[each] for each in self.identities(rows)]
        real = np.arange(shape[0]) < self.lengths(rows)[:, None]
        real = real[:, ::-1] if self.binding.pad_left else real
        ids, types = np.full(real.shape, self.binding.pad), np.zeros(real.shape, np.int64)
        ids[real] = np.concatenate([each.ids for each in tokens])
        types[real] = np.concatenate([each.types for each in tokens])
        return self._feeds(ids, types, real)

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        zeros = np.zeros((count, *shape), np.int64)
        return self._feeds(zeros, zeros, zeros == 0)

    def _feeds(self, ids: Array, types: Array, real: Array) -> dict[str, Any]:
        binding = self.binding
        first = binding.options["first_position"]
        # Models that count from after the pad id give that id as the position of any pad token.
        numbered = real & (ids != first - 1) if first else real
        places = np.cumsum(numbered, axis=1) - 1 + (first or 0)
        extras = {
            "types": types,
            "positions": np.where(numbered, places, first - 1 if first else 0),
        }
        values = {binding.input: ids, **{n: extras[role] for role, n in binding.companions.items()}}
        if binding.mask:
            values[binding.mask] = real
        return {name: self.place(v.astype(self.slot.dtype(name))) for name, v in values.items()}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(name, shape, self.binding.row_axis) for name in self.binding.fed_inputs]

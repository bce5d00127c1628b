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
from onnxtransform._core.value_bytes import joined

_WINDOW_TOKENS = 2**19  # 2.5 MiB
_USUAL_LENGTH = 512
_TEXTS_AT_ONCE = 128
_TRIAL_TOKENS = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class TextBinding(PaddableBinding):
    kind = "text"

    companions: dict[str, str]
    """The inputs that get the tokens' "types" and "positions", and which are "counted"."""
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
        tokens += f", after {self.options['prompt']!r}" if self.options["prompt"] else ""
        others = {
            name: f"the {role} of {self.input!r}"
            for role, name in self.companions.items()
            if role != "counted"
        }
        return {**super().sources(), self.input: tokens, **others}

    def for_trials(self) -> Self:
        """Texts are cut short, so that rows have one length and there is room to pad them."""
        most = min(self.options["max_length"] or _TRIAL_TOKENS, _TRIAL_TOKENS)
        return replace(self, options={**self.options, "max_length": most, "overflow": "truncate"})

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
        self._cut = np.zeros(0, bool)
        cells = self._columns[0].values
        is_chunk = isinstance(cells, np.ndarray) and len(cells) and isinstance(cells[0], Tokens)
        self._chunks = cells if is_chunk else None
        """Where each row is a chunk of a text, those come tokenized."""
        self._most: int | None = self.binding.options["max_length"]
        self.window_rows = max(_WINDOW_TOKENS // (self._most or _USUAL_LENGTH), _TEXTS_AT_ONCE)
        self._rows = self._identities = self._lengths = np.zeros(0, np.intp)
        self._tokens: list[Tokens] = []

    def described_input(self) -> str:
        return "fed by Text"

    def _texts(self, rows: Rows) -> list[Array]:
        texts = []
        for name, values in self._columns:
            with self.blaming(name, rows):
                texts.append(StringCaster().cast(c.take(values, rows)))
        return texts

    def row_elements(self) -> int:
        return self._most or _USUAL_LENGTH

    def contents(self, rows: Rows) -> list[bytes]:
        """The texts themselves, since tokenizing them takes longer than looking them up."""
        if self._chunks is not None:
            return [each.id_bytes + repr(each.counted).encode() for each in self._chunks[rows]]
        first, *second = ([*map(str.encode, each.tolist())] for each in self._texts(rows))
        return [*map(joined, zip(first, *second, strict=True))] if second else first

    def _encoded(self, rows: Array) -> Iterator[tuple[Tokens, bool]]:
        if self._chunks is not None:
            yield from ((each, False) for each in self._chunks[rows])
            return
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            texts = self._texts(rows[start : start + _TEXTS_AT_ONCE])
            if prompt := self.binding.options["prompt"]:
                texts[0] = prompt + texts[0]
            encode = functools.cache(functools.partial(self._tokenizer.encode, most=self._most))
            yield from map(encode, zip(*texts, strict=True))

    def start_window(self, rows: Rows) -> None:
        self._rows, self._tokens = positions(rows), []
        self._identities = np.empty(len(self._rows), np.intp)
        seen: dict[Tokens, int] = {}
        self._cut = np.zeros(len(self._rows), bool)
        for done, (tokens, cut) in enumerate(self._encoded(self._rows)):
            self._identities[done] = seen.setdefault(tokens, len(seen))
            self._cut[done] = cut
            if cut and self.binding.options["overflow"] == "error":
                raise CastError(
                    f"Column {self._names} has a text of more than {self._most} tokens in row "
                    f"{self._rows[done]}, which model input {self.binding.input!r} cannot take.",
                    "shorten it, or pass Text(..., overflow='chunk') or 'truncate'.",
                    row=int(self._rows[done]),
                )
            if not tokens.length:
                raise CastError(
                    f"Column {self._names} has an empty text in row {self._rows[done]}, for which "
                    f"the tokenizer gives model input {self.binding.input!r} no token.",
                    "pass handle_missing='propagate' for a null result in such rows.",
                    row=int(self._rows[done]),
                )
        self._tokens = list(seen)
        self._lengths = np.array([tokens.length for tokens in seen], np.intp)
        self.count_truncated(int(self._cut.sum()))

    def truncated(self, rows: Rows) -> Array:
        return self._cut[np.searchsorted(self._rows, positions(rows))]

    def count_truncated(self, count: int) -> None:
        counts, subject = self.notices.counts, (self.binding.input, "truncated")
        count = counts[subject] = counts.get(subject, 0) + count
        if count:
            self.notices.messages[subject] = (
                f"{counted(count, 'text')} in column {self._names} "
                f"{'was' if count == 1 else 'were'} truncated to {self._most} tokens.\nHint: split "
                "long texts, or pass Text(..., overflow='chunk'), or a larger max_length if the "
                "model takes one."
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
        counted = real
        if self._chunks is not None:
            starts, stops = np.transpose([each.counted for each in tokens])[:, :, None]
            counted = (starts <= np.arange(shape[0])) & (np.arange(shape[0]) < stops)
        return self._feeds(ids, types, real, counted)

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        zeros = np.zeros((count, *shape), np.int64)
        return self._feeds(zeros, zeros, zeros == 0, zeros == 0)

    def _feeds(self, ids: Array, types: Array, real: Array, counted: Array) -> dict[str, Any]:
        binding = self.binding
        first = binding.options["first_position"]
        # Models that count from after the pad id give that id as the position of any pad token.
        numbered = real & (ids != first - 1) if first else real
        places = np.cumsum(numbered, axis=1) - 1 + (first or 0)
        extras = {
            "types": types,
            "counted": counted,
            "positions": np.where(numbered, places, first - 1 if first else 0),
        }
        values = {binding.input: ids, **{n: extras[role] for role, n in binding.companions.items()}}
        if binding.mask:
            values[binding.mask] = real
        return {name: self.place(v.astype(self.slot.dtype(name))) for name, v in values.items()}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(name, shape, self.binding.row_axis) for name in self.binding.fed_inputs]

"""Tokenize a window of rows at a time, and feed the ids with their mask, types and positions."""

import functools
import hashlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._cells.string_sizes import string_bytes
from onnxtransform._core.batch_shape import InputShape, Reserve
from onnxtransform._core.byte_sizes import MIB, format_bytes, rounded_up
from onnxtransform._core.columns import Piece, Rows, positions, row_count, single_columns
from onnxtransform._core.errors import CastError, counted, listing
from onnxtransform._core.message import Message, Words, option, row_named, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._core.value_bytes import joined
from onnxtransform._engine.binding import Slot
from onnxtransform._engine.feeder import PROPAGATE, Chunk, Feeder
from onnxtransform._inputs.text.cells import (
    TextCell,
    as_run,
    read_texts,
    small_groups,
    taken,
    utf8_blocks,
)
from onnxtransform._inputs.text.chunks import FirstTooLong, chunks_of, longest_first_text
from onnxtransform._inputs.text.encoder import shared_encoder
from onnxtransform._inputs.text.tokenizer import Tokens
from onnxtransform._inputs.text.words import Word, WordFinder

if TYPE_CHECKING:
    from onnxtransform._inputs.text.binding import TextBinding

_WINDOW_TOKENS = 2**19
TOKEN_BYTES, ROW_BYTES = 5, 350  # an id and a type, and the Python objects around a row's
WINDOW_BYTES = TOKEN_BYTES * _WINDOW_TOKENS
_MEASURED_ROWS = 2**14
_USUAL_LENGTH = 512
_TEXTS_AT_ONCE = 128
_ADDED_TOKENS = 16  # more than any tokenizer puts around a text
_CHUNK_HINT = (
    " For scores, pooled outputs or entities, " + option(overflow="chunk") + " reads all of a text."
)


class TextFeeder(Feeder["TextBinding"]):
    """Tokenizes a window of rows at a time, and keeps each distinct result once."""

    window_bytes = WINDOW_BYTES

    def __init__(
        self, binding: "TextBinding", slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        self._columns = single_columns(pieces)
        self.encoder = shared_encoder(slot.shared, self.binding.options)
        self._cut = np.zeros(0, bool)
        cells = self._columns[0].values
        is_chunk = isinstance(cells, np.ndarray) and len(cells) and isinstance(cells[0], Tokens)
        self._chunks = cells if is_chunk else None
        """The rows' tokens, if each row is a chunk of a text, which comes already tokenized."""
        self._most, self._overflow = self.encoder.most, self.binding.options["overflow"]
        self._column = None if self._columns[1:] else self._columns[0].name
        self._rows = self._identities = self._lengths = np.zeros(0, np.intp)
        self._tokens: list[Tokens] = []

    def described_input(self) -> str:
        return "fed by Text"

    def _sizes(self, rows: Rows) -> list[Array]:
        return [string_bytes(values, rows) for _, values in self._columns]

    def _texts(self, rows: Array) -> Iterator[list[tuple[int, tuple[TextCell, ...]]]]:
        """Yield each row with its text or pair, in groups that are small in bytes."""
        sizes = self._sizes(as_run(rows)) if len(rows) else [rows]
        for group in small_groups(sum(sizes[1:], sizes[0]), _TEXTS_AT_ONCE):
            first = self.binding.first_text
            texts: list[list[TextCell]] = [] if first is None else [[first] * len(rows[group])]
            for (name, values), own in zip(self._columns, sizes, strict=True):
                with self.blaming(name, rows[group]):
                    texts.append(self._read(values, rows[group], own[group]))
            yield [*zip(rows[group].tolist(), zip(*texts, strict=True), strict=True)]

    def _read(self, values: Any, rows: Array, sizes: Array) -> list[TextCell]:
        return read_texts(values, rows, sizes)

    def _encode(self, row: int, cells: tuple[TextCell, ...]) -> tuple[Tokens, bool]:
        return self.encoder.encode(cells, functools.partial(self._make_room, row))

    def _each_text(self, rows: Rows) -> Iterator[tuple[int, tuple[TextCell, ...]]]:
        return itertools.chain.from_iterable(self._texts(positions(rows)))

    def most_tokens(self, rows: Rows) -> Array:
        """Bound each row's tokens without tokenizing it. A token stands for at least a byte."""
        constant = self.encoder.prompt + (self.binding.first_text or "")
        added = len(constant.encode()) + _ADDED_TOKENS
        lengths: Array = np.sum(self._sizes(rows), axis=0) + added
        return np.minimum(lengths, self._most) if self._most else lengths

    def bound_on_shape(self, total: int) -> list[int] | None:
        row = self.heaviest_row(total) or 0
        return None if self.binding.shape[0] else self.most_tokens(slice(row, row + 1)).tolist()

    def chunk_bytes(self, chunk: Chunk) -> int:
        return ROW_BYTES + TOKEN_BYTES * chunk.length

    def window_end(self, start: int, stop: int) -> int:
        if self._chunks is not None or stop - start == 1:
            return stop
        per_row = ROW_BYTES // TOKEN_BYTES
        rows = slice(start, min(stop, start + _WINDOW_TOKENS // per_row + 1))
        ends = np.cumsum(self.most_tokens(rows) + per_row)
        return start + max(int(np.searchsorted(ends, _WINDOW_TOKENS)), 1)

    def heaviest_row(self, total: int) -> int | None:
        heaviest: tuple[int, int | None] = 0, None
        for start in range(0, total, _MEASURED_ROWS):
            sizes = np.sum(self._sizes(slice(start, min(start + _MEASURED_ROWS, total))), axis=0)
            if sizes.max() > heaviest[0]:
                heaviest = sizes.max(), start + int(sizes.argmax())
        return heaviest[1]

    def row_elements(self) -> int:
        return self._most or _USUAL_LENGTH

    def contents(self, rows: Rows) -> list[bytes]:
        """Give the texts themselves, since tokenizing takes longer than looking them up."""
        if self._chunks is not None:
            return [
                each.id_bytes + each.type_bytes + repr(each.counted).encode()
                for each in self._chunks[rows]
            ]
        content = functools.partial(_content, 4 * min(self.row_elements(), _USUAL_LENGTH))
        return [
            joined([*map(content, cells)]) if cells[1:] else content(cells[0])
            for _, cells in self._each_text(rows)
        ]

    def _make_room(self, row: int, nbytes: int) -> None:
        if nbytes > self.reading.nbytes:
            nbytes = rounded_up(nbytes, MIB // 4)
            reason = Message(
                " The text in " + row_named(row) + f" of column {self._names} ",
                f"cannot be tokenized in small parts, and may take {format_bytes(nbytes)}.",
            )
            wanted = Reserve(nbytes, reason, column=self._column)
            if self.make_room:
                self.make_room(wanted)
            self.reading = wanted

    def _encoded(self, rows: Array) -> Iterator[tuple[Tokens, bool]]:
        if self._chunks is not None:
            yield from ((each, False) for each in self._chunks[rows])
            return
        refuses = self._overflow == "error"
        for group in self._texts(rows):
            known: dict[tuple[TextCell, ...], tuple[Tokens, bool]] = {}
            for row, cells in group:
                key = cells if len(group) > 1 else ()  # a text that lies in the table has no hash
                if (found := known.get(key)) is None:
                    found = known[key] = self._encode(row, cells)
                if refuses and found[1]:
                    raise self._too_long(row)
                yield found

    def _too_long(self, row: int) -> CastError:
        return CastError(
            Message(
                f"Column {self._names} has a text of more than {self._most} tokens in ",
                row_named(row) + f", which model input {self.binding.input!r} cannot take",
                self._beside_new_tokens + ".",
            ),
            Message(
                "shorten it. Or pass " + spec_call("Text", overflow="truncate_left"),
                " to cut its start and keep its end, such as the question of a prompt, or ",
                option(overflow="truncate") + " to keep its start.",
            ),
            column=self._column,
        )

    @property
    def _beside_new_tokens(self) -> str:
        options = self.binding.options
        count, keeper = options.get("new_tokens"), options.get("kept_free_by", "max_tokens")
        return f" beside the {count} that {keeper} keeps free" if count else ""

    def _first_too_long(self, row: int) -> CastError:
        name, most = self._columns[0].name, longest_first_text(self.encoder, self.binding.overlap)
        return CastError(
            Message(
                f"Column {name!r} has a text of more than {most} tokens in " + row_named(row),
                f". Each chunk of {self._most} tokens repeats it, so it leaves too little room "
                "for the second text of the pair.",
            ),
            "shorten it, or pass a larger max_length if the model takes one. The long text has to "
            "be the second.",
            column=name,
        )

    def _without_tokens(self, row: int) -> CastError:
        return CastError(
            Message(
                f"Column {self._names} has an empty text in " + row_named(row),
                f", for which the tokenizer gives model input {self.binding.input!r} no token.",
            ),
            "pass " + PROPAGATE,
            column=self._column,
        )

    def chunks(self, rows: Rows) -> Iterator[tuple[int, Tokens]]:
        """Yield the rows' chunks in turn. Under any overflow but "chunk", a row has only one."""
        if self._overflow == "chunk":
            for row, cells in self._each_text(rows):
                make_room = functools.partial(self._make_room, row)
                own = chunks_of(cells, self.encoder, self.binding.overlap, make_room)
                try:
                    yield from zip(itertools.repeat(row), own)
                except FirstTooLong:
                    raise self._first_too_long(row) from None
            return
        places = positions(rows)
        for row, (tokens, cut) in zip(places.tolist(), self._encoded(places), strict=True):
            self.count_truncated(int(cut))
            yield row, tokens._replace(counted=(0, tokens.length))

    def last_text(self, row: int) -> TextCell:
        """Give a row's text, or the second of its pair."""
        ((_, cells),) = self._each_text(slice(row, row + 1))
        return cells[-1]

    def words(self, row: int, finder: WordFinder) -> Iterator[Word]:
        """Yield the words of a row's text, or of the second of its pair."""
        make_room = functools.partial(self._make_room, row)
        with self.blaming(self._columns[-1].name, slice(row, row + 1)):
            yield from finder.words(self.encoder.pieces(self.last_text(row), "", make_room))

    def start_window(self, rows: Rows) -> None:
        self._rows, self._tokens, self.reading = positions(rows), [], Reserve()
        self._identities = np.empty(len(self._rows), np.intp)
        seen: dict[Tokens, int] = {}
        self._cut = np.zeros(len(self._rows), bool)
        for done, (tokens, cut) in enumerate(self._encoded(self._rows)):
            self._identities[done] = seen.setdefault(tokens, len(seen))
            self._cut[done] = cut
            if not tokens.length:
                raise self._without_tokens(self._rows[done])
        self._tokens = list(seen)
        self._lengths = np.array([tokens.length for tokens in seen], np.intp)
        self.count_truncated(int(self._cut.sum()))

    def reserve(self, threads: int, budget: int) -> Reserve:
        """Name the longest text, for which the plan is made, unless reading another took memory."""
        if self.reading.nbytes or not len(self._rows) or self.binding.shape[0]:
            return self.reading
        row = self._rows[self._lengths[self._identities].argmax()]
        reason = " The longest text is in " + row_named(row) + f" of column {self._names}."
        return Reserve(0, reason, column=self._column)

    def truncated(self, rows: Rows) -> Array:
        return self._cut[np.searchsorted(self._rows, positions(rows))]

    def count_truncated(self, count: int) -> None:
        counts, subject = self.notices.counts, (self.binding.input, "truncated")
        count = counts[subject] = counts.get(subject, 0) + count
        if count:
            self.notices.messages[subject] = self._truncation(count)

    def _truncation(self, count: int) -> Words:
        return Message(
            f"{counted(count, 'text')} in column {self._names} "
            f"{'was' if count == 1 else 'were'} truncated to {self._most} tokens.\nHint: split "
            "long texts, or pass a larger max_length if the model takes one.",
            _CHUNK_HINT if self._may_chunk else "",
        )

    @property
    def _may_chunk(self) -> bool:
        return self._overflow == "truncate" and not self.binding.pad_left

    @property
    def _names(self) -> str:
        return listing(self.binding.columns)

    def identities(self, rows: Rows) -> Array:
        return self._identities[np.searchsorted(self._rows, positions(rows))]

    def distinct_ids(self) -> list[Array]:
        """Give the window's distinct tokens, in the order in which ``identities`` numbers them."""
        return [each.ids for each in self._tokens]

    def lengths(self, rows: Rows) -> Array:
        return self._lengths[self.identities(rows)]

    def shapes(self, rows: Rows) -> Array:
        fixed = self.binding.shape[0]
        return np.full((row_count(rows), 1), fixed) if fixed else self.lengths(rows)[:, None]

    def missing(self, rows: Rows) -> Array:
        places, found = positions(rows), np.zeros(row_count(rows), bool)
        for (_, values), sizes in zip(self._columns, self._sizes(rows), strict=True):
            if (empty := sizes == 0).any():  # looking at the other cells might copy them
                found[empty] |= self._nulls(taken(values, places[empty]))
        if not self._always_has_tokens:
            found[~found] = [
                not self._encode(*each)[0].length for each in self._each_text(places[~found])
            ]
        return found

    def _nulls(self, cells: Any) -> Array:
        return c.nulls(cells)

    @property
    def _always_has_tokens(self) -> bool:
        return self.encoder.tokenizer.special_tokens(self.binding.texts) > 0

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
            "ones": np.ones_like(real),
            "counted": counted,
            "positions": np.where(numbered, places, first - 1 if first else 0),
        }
        values = {binding.input: ids, **{n: extras[role] for role, n in binding.companions.items()}}
        if binding.mask:
            values[binding.mask] = real
        return {name: self.place(v.astype(self.slot.dtype(name))) for name, v in values.items()}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(name, shape, self.binding.row_axis) for name in self.binding.fed_inputs]


def _content(most: int, cell: TextCell) -> bytes:
    """A text of more than ``most`` bytes is its start, and then the hash of all of it."""
    if isinstance(cell, str) and len(cell) <= most and len(whole := cell.encode()) <= most:
        return whole
    digest = hashlib.sha256()
    for block in utf8_blocks(cell):
        digest.update(block)
    return b"".join(utf8_blocks(cell, 0, most))[:most] + digest.digest()

"""Feed the tokens of each row's prompt."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtransform._core.columns import Piece, Rows
from onnxtransform._core.errors import CastError, counted
from onnxtransform._core.message import Message, Words, row_named, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Slot
from onnxtransform._inputs.prompt import wording
from onnxtransform._inputs.prompt.encoder import HoldsControl
from onnxtransform._inputs.text.cells import COPIED_BYTES, TextCell, read_texts, taken
from onnxtransform._inputs.text.feeder import TextFeeder
from onnxtransform._inputs.text.tokenizer import Tokens

if TYPE_CHECKING:
    from onnxtransform._inputs.prompt.binding import PromptBinding

_TIDIED_BYTES = 6  # a time zone of one letter is written out


class PromptFeeder(TextFeeder):
    def __init__(
        self, binding: "PromptBinding", slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, pieces, notices)
        self._prompts, self._places = binding.encoder(slot.shared), binding.frame["places"]

    def described_input(self) -> str:
        return "fed by Prompt"

    def most_tokens(self, rows: Rows) -> Array:
        sizes = self._sizes(rows)
        cells = [np.where(each, each + _TIDIED_BYTES, wording.LONGEST_WORDING) for each in sizes]
        own = self._prompts.own_tokens + self._prompts.edge_bytes
        lengths: Array = np.sum([cells[place] for place in self._places], axis=0) + own
        return np.minimum(lengths, self._most) if self._most else lengths

    def _read(self, values: Any, rows: Array, sizes: Array) -> list[TextCell]:
        if sizes[0] > COPIED_BYTES:
            return read_texts(values, rows, sizes)
        return [*wording.worded(taken(values, rows))]

    def _nulls(self, cells: Any) -> Array:
        return wording.nulls(cells)

    @property
    def _always_has_tokens(self) -> bool:
        return self._prompts.empty_tokens > 0

    def _encode(self, row: int, cells: tuple[TextCell, ...]) -> tuple[Tokens, bool]:
        try:
            return self._prompts.encode(cells, lambda nbytes: self._make_room(row, nbytes))
        except HoldsControl:
            raise CastError(
                Message(
                    f"Column {self._names} has a text in " + row_named(row),
                    " that the model's tokenizer can read only as a control token.",
                ),
                "remove that token from the cell.",
                column=self._column,
            ) from None

    def _too_long(self, row: int) -> CastError:
        sizes = itertools.chain.from_iterable(self._sizes(slice(row, row + 1)))
        name = self._columns[int(np.argmax([*sizes]))].name
        return CastError(
            Message(
                f"Column {name!r} has a text in " + row_named(row),
                f" that makes its prompt longer than {self._most} tokens, which model input ",
                f"{self.binding.input!r} cannot take{self._beside_new_tokens}.",
            ),
            Message(
                "shorten it, or pass " + spec_call("Prompt", overflow="truncate"),
                " to cut the longest cells.",
            ),
            column=name,
        )

    def _truncation(self, count: int) -> Words:
        return (
            f"In {counted(count, 'row')}, the cells of column {self._names} were truncated, so "
            f"that the prompt has at most {self._most} tokens.\nHint: split long texts."
        )

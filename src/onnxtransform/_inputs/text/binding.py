"""The binding of a model input that takes token ids."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import listing, short
from onnxtransform._core.extras import import_extra
from onnxtransform._core.notices import Notices
from onnxtransform._engine.binding import PaddableBinding, Slot
from onnxtransform._engine.prepared import Prepared
from onnxtransform._inputs.text.chunks import longest_first_text, room_for_text
from onnxtransform._inputs.text.encoder import shared_encoder
from onnxtransform._inputs.text.feeder import TextFeeder
from onnxtransform._inputs.text.memory import reserve_once_loaded, text_reserve
from onnxtransform._inputs.text.overflow import for_generation, with_overflow
from onnxtransform._inputs.text.tokenizer import shared_tokenizer

_TRIAL_TOKENS = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class TextBinding(PaddableBinding):
    kind = "text"
    holds_window = free_of_cells = feeds_positions = True
    outside_onnx = "Text", "tokenizing", "token ids"

    companions: dict[str, str]
    """The further inputs that it feeds, by role: "types", "positions", "counted" or "ones"."""
    options: dict[str, Any]
    """The tokenizer as plain data, and ``max_length``."""
    pad_left: bool = False
    """Whether a row of fixed length is padded at its start, for a model that reads its end."""
    first_text: str | None = None
    """A constant first text, which makes a pair with each cell of the one column."""
    overlap: int | None = None
    """The tokens that neighbouring chunks share, if the task says. Otherwise it is a quarter."""

    @property
    def texts(self) -> int:
        """The number of texts in a row: one, or two for a pair."""
        return len(self.columns) + (self.first_text is not None)

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> TextFeeder:
        return TextFeeder(self, slot, pieces, notices)

    @classmethod
    def standing_reserve(cls, bindings: Sequence[Self], shared: dict[Any, Any]) -> Reserve:
        return text_reserve([each.options for each in bindings], shared)

    def reserve_once_loaded(self, shared: dict[Any, Any]) -> Reserve:
        return reserve_once_loaded(self.options, shared)

    def settled(self, prepared: Prepared, shape: BatchShape, overflow: str | None) -> Self:
        options = with_overflow(self.options, self.texts, prepared, shape, overflow)
        return replace(self, options=options)

    def for_generation(self, shared: dict[Any, Any], new_tokens: int) -> Self:
        """Settle the options of a text that the model continues with up to so many tokens."""
        options = for_generation(self.options, new_tokens, self.least_tokens(shared))
        return replace(self, options=options)

    def least_tokens(self, shared: dict[Any, Any]) -> int:
        """Count the tokens that a row takes whose texts have one token each."""
        encoder = shared_encoder(shared, self.options)
        return encoder.tokenizer.special_tokens(self.texts) + encoder.prompt_tokens + self.texts

    @property
    def refuses_long_rows(self) -> bool:
        return bool(self.options["overflow"] == "error")

    @property
    def in_chunks(self) -> bool:
        return bool(self.options["overflow"] == "chunk")

    def why_not_in_chunks(self, prepared: Prepared, fed_from_columns: int) -> str | None:
        if fed_from_columns > 1 or self.pad_left:
            return "needs a model that is fed from one Text alone, and padded on the right"
        encoder = shared_encoder(prepared.shared, self.options)
        if self.texts == 1 or not encoder.most:
            room = room_for_text(encoder)
            return None if room is None or room > 0 else "needs room for the text beside the prompt"
        first = len(encoder.first_ids(self.first_text or "", lambda _: None))
        if first <= (most := longest_first_text(encoder, self.overlap)):
            return None
        return f"needs room for the second text, so the first may have at most {most} tokens"

    @property
    def takes_best_chunk(self) -> bool:
        return self.texts == 2

    def for_chunks(self, counted: str, used: Collection[str | None]) -> Self:
        companions = {**self.companions, **({"counted": counted} if counted in used else {})}
        return replace(self, mask=self.mask if self.mask in used else None, companions=companions)

    def vocabulary(self, shared: dict[Any, Any]) -> Callable[[str], Sequence[int]]:
        return shared_tokenizer(shared, self.options).ids_of

    def identity(self) -> dict[str, Any]:
        """Equal cells are fed alike, whatever their columns are called."""
        version = import_extra("tokenizers", "text").__version__
        return {**self.to_plain(), "columns": len(self.columns), "reader": version}

    def sources(self) -> dict[str, str]:
        most = self.options["max_length"]
        first = "" if self.first_text is None else f"the text {short(self.first_text)} and "
        tokens = f"the tokens of {first}{listing(self.columns)}"
        tokens += f", at most {most}" if most else ""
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

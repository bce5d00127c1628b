"""The binding of a model input that takes the tokens of a prompt."""

from dataclasses import dataclass, replace
from typing import Any, Self

from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import listing
from onnxtransform._core.notices import Notices
from onnxtransform._engine.binding import Slot
from onnxtransform._inputs.prompt.chat import Surroundings
from onnxtransform._inputs.prompt.encoder import PromptEncoder
from onnxtransform._inputs.prompt.feeder import PromptFeeder
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.encoder import shared_encoder


@dataclass(frozen=True, eq=False, kw_only=True)
class PromptBinding(TextBinding):
    kind = "prompt"
    outside_onnx = "Prompt", "tokenizing", "token ids"

    frame: dict[str, Any]
    """All of a prompt but its cells. Beside the fields of ``Surroundings``, it has:

    - ``texts``: the template's own texts, and ``places``: the column between each two of them;
    - ``breaks``: where a prompt is broken, inside control tokens of the examples and the preface;
    - ``answer_start``: any white space between the prompt and an answer;
    - ``controls``: the tokens that no cell may give;
    - ``chat``: whether a chat template wrote it, and so the tokenizer adds no special tokens.
    """

    @property
    def texts(self) -> int:
        return 1

    @property
    def answer_start(self) -> str:
        return str(self.frame["answer_start"])

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> PromptFeeder:
        return PromptFeeder(self, slot, pieces, notices)

    def encoder(self, shared: dict[Any, Any]) -> PromptEncoder:
        texts = shared_encoder(shared, self.options)
        if (key := (texts, repr(self.frame))) not in shared:
            shared[key] = PromptEncoder(texts, self.frame)
        return shared[key]  # type: ignore[no-any-return]

    def least_tokens(self, shared: dict[Any, Any]) -> int:
        return self.encoder(shared).empty_tokens + 1

    def sources(self) -> dict[str, str]:
        tokens = f"the tokens of a {'chat' if self.frame['chat'] else 'prompt'} with "
        tokens += listing(self.columns)
        most = self.options["max_length"]
        return {**super().sources(), self.input: tokens + (f", at most {most}" if most else "")}

    def for_trials(self) -> Self:
        """The template is left out but for a letter, so that short rows still differ."""
        texts = ["a", *[""] * len(self.frame["places"])]
        bare = {**Surroundings("")._asdict(), "texts": texts, "breaks": []}
        return replace(super().for_trials(), frame=self.frame | bare)

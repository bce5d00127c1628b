"""The source that tokenizes text."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source
from onnxtransform._platform.paths import paths_as_text, with_paths


@public
@dataclass(frozen=True, repr=False)
class Text(Source):
    """A column of text, tokenized into ids and whatever mask, type ids and positions go with them.

    Parameters
    ----------
    column : column, or a pair of columns
        A pair feeds a cross-encoder.
    tokenizer : path, str or tokenizer, optional
        A ``tokenizer.json``, a folder with that or a ``vocab.txt``, a Hugging Face name such as
        ``"owner/repo"``, or an object of tokenizers or transformers. By default it is looked for
        in the model's folder, and then in the one above.
    max_length : int, optional
        The most tokens that the model gets at once. By default it comes from the configuration
        of sentence-transformers, or else from that of the tokenizer and the model.
    prompt : str, optional
        Text to put before each cell, or the name of a prompt in the model's configuration. A
        single word that ends in no separator must be such a name. By default the model's default
        prompt is used, if it has one.
    overflow : {"auto", "truncate", "truncate_left", "chunk", "error"}, default="auto"
        For a text of more than ``max_length`` tokens. "truncate" cuts it as the tokenizer does,
        and "truncate_left" keeps its end and the prompt. "chunk" runs it in overlapping windows.
        "auto" truncates where the model's own library does, finds entities in windows, and is
        otherwise an error.
    """

    column: Hashable | Sequence[Hashable]
    _: KW_ONLY
    tokenizer: Any = None
    max_length: int | None = None
    prompt: str | None = None
    overflow: str = "auto"

    def __getstate__(self) -> dict[str, Any]:
        return paths_as_text(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_paths(state))

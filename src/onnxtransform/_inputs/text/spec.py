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
    """Feed a column of text to a model as tokens.

    The model gets the token ids, and whichever of the mask, the type ids and the positions it
    takes. This needs the ``text`` extra. See :ref:`Text <text-and-images#text>`.

    Parameters
    ----------
    column : str, int or list
        The column, or a pair of columns for a cross-encoder or for question answering. For a list
        of strings, it is 0. The first of a pair may be a :class:`Constant`, such as one question
        for all documents.
    tokenizer : str, path-like or tokenizer, default=None
        A ``tokenizer.json``, a folder with that or a ``vocab.txt``, a Hugging Face name such as
        ``"owner/repo"``, or a tokenizer of the tokenizers or transformers library. By default it
        is looked for in the model's folder, and then in the one above. See
        :ref:`The tokenizer <text-and-images#the-tokenizer>`.
    max_length : int, default=None
        The most tokens that the model gets at once. By default it comes from the configuration
        of sentence-transformers, or else from that of the tokenizer and the model.
    prompt : str, default=None
        Text to put before each cell, or the name of a prompt in the model's configuration. A
        single word that ends in no separator must be such a name. By default the model's default
        prompt is used, if it has one.
    overflow : {"auto", "truncate", "truncate_left", "chunk", "error"}, default="auto"
        What happens to a text of more than ``max_length`` tokens. "truncate" cuts it as the
        tokenizer does, and "truncate_left" keeps its end and the prompt. "chunk" runs it in
        overlapping chunks, each of which repeats the first text of a pair, and "error" raises a
        :class:`CastError`. "auto" chooses by the output: it truncates, with a warning, for
        embeddings and classifiers, uses chunks for entities and answers, and as a rule refuses for
        a language model. See :ref:`Long texts <text-and-images#long-texts>`.

    See Also
    --------
    Output : Pool the vectors of a text's tokens into one.
    Image : Feed a column of images as pixels.

    Examples
    --------
    This model returns the token ids that it is fed.

    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxTransformer, Text
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N, L] input_ids) => (int64[N, L] ids) { ids = Identity(input_ids) }
    ... ''')
    >>> folder = Path(mkdtemp())
    >>> tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "great", "film"]
    >>> with open(folder / "vocab.txt", "w") as file:
    ...     print(*tokens, sep="\\n", file=file)
    >>> step = OnnxTransformer(model, inputs=Text("review", tokenizer=folder))
    >>> step.fit_transform(pd.DataFrame({"review": ["great film", "dull"]}))
                ids
    0  [2, 5, 6, 3]
    1     [2, 1, 3]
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

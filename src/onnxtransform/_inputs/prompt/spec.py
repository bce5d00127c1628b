"""The source that puts a row's cells into a template."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source


@public
@dataclass(frozen=True, repr=False)
class Prompt(Source):
    """Put a row's cells into a template, and feed that to a language model as tokens.

    A cell stays text: braces or a control token in it change neither the template nor the roles.
    This needs the ``generate`` extra. See :ref:`Prompts <prompts#prompts>`.

    Parameters
    ----------
    template : str
        The text, in which ``{name}`` stands for the cell of that column. All that lies between
        the braces is the name. Write ``{{`` and ``}}`` for the braces themselves.
    system : str, default=None
        Instructions that come before all else, in the role of the system. They name no columns.
    examples : list of tuple, default=()
        Pairs of a row, as a dict from column to cell, and its answer. They come before each row,
        as earlier turns of the chat.
    chat : "auto" or bool, default="auto"
        Whether the model's chat template is applied. "auto" applies it if there is one.
    overflow : {"error", "truncate"}, default="error"
        What happens to a prompt that is too long for the model, together with the tokens that it
        is to generate. "error" raises a :class:`CastError`. "truncate" cuts the ends off the
        longest cells, with a warning, and never cuts the template.

    See Also
    --------
    Generate : Let the model write text, or typed columns.
    Text : Feed a column of text as it is.

    Examples
    --------
    This model returns the token ids that it is fed.

    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> import onnx.parser
    >>> import pandas as pd
    >>> from onnxtransform import OnnxTransformer, Prompt
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N, L] input_ids) => (int64[N, L] ids) { ids = Identity(input_ids) }
    ... ''')
    >>> folder = Path(mkdtemp())
    >>> onnx.save(model, folder / "model.onnx")
    >>> tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "great", "dull", "1", "5", "stars"]
    >>> with open(folder / "vocab.txt", "w") as file:
    ...     print(*tokens, sep="\\n", file=file)
    >>> step = OnnxTransformer(folder / "model.onnx", inputs=Prompt("{rating} stars {review}"))
    >>> step.fit_transform(pd.DataFrame({"review": ["great", "dull"], "rating": [5, 1]}))
                   ids
    0  [2, 8, 9, 5, 3]
    1  [2, 7, 9, 6, 3]
    """

    template: str
    _: KW_ONLY
    system: str | None = None
    examples: Sequence[tuple[Any, Any]] = ()
    chat: bool | str = "auto"
    overflow: str = "error"


@dataclass(frozen=True, repr=False, kw_only=True)
class Instructed(Prompt):
    """A prompt to which a task has added what its answers look like."""

    given: Prompt
    preface: str
    """This text starts the user's first turn."""
    written: Callable[[Any], str]
    """This gives the text of an example's answer."""

    @classmethod
    def of(cls, prompt: Prompt, preface: str, written: Callable[[Any], str]) -> "Instructed":
        return cls(**vars(prompt), given=prompt, preface=preface, written=written)

    def __repr__(self) -> str:
        return repr(self.given)

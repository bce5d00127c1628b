"""The options of text generation."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from onnxtransform._cells.strings import are_unicode
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.public import public
from onnxtransform._tasks.generation.rules import MOST_TOKENS
from onnxtransform._tasks.task_output import TaskOutput


@public
@dataclass(frozen=True, repr=False)
class Generate(TaskOutput):
    """Let a language model write a text or a record for each row, as ``outputs``.

    Without a schema, the columns are ``text`` and ``complete``, which is false if ``max_tokens``
    cut the text. A row's text never depends on the other rows. See
    :ref:`Generating text <generation>`.

    Parameters
    ----------
    schema : dict or class, default=None
        The fields of a record, each of which becomes a typed column: a dict of types, a dataclass,
        a pydantic model or a JSON Schema. See :ref:`Typed fields <fields>`.
    max_tokens : int, default=256
        The most new tokens in a row. A record that needs more is an error, or null under
        ``handle_missing="propagate"``.
    stop : str or list of str, default=()
        The text ends just before the first of these.
    temperature : float, default=0
        With 0, the most likely token is taken. Otherwise tokens are drawn at random, and more
        evenly at a higher temperature.
    seed : int, default=0
        The random numbers come from this and from the row's own tokens.

    See Also
    --------
    Prompt : Make each row's prompt from its cells.

    Examples
    --------
    This model continues each word with the next one of its vocabulary.

    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> import onnx
    >>> import pandas as pd
    >>> from onnxtransform import Generate, OnnxTransformer
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N, L] input_ids) => (float[N, L, 4] logits)
    ...     <float[4, 4] table = {0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1}> {
    ...         logits = Gather(table, input_ids)
    ...     }
    ... ''')
    >>> folder = Path(mkdtemp())
    >>> onnx.save(model, folder / "model.onnx")
    >>> _ = (folder / "generation_config.json").write_text('{"eos_token_id": 3}')
    >>> _ = (folder / "tokenizer.json").write_text('''{"version": "1.0", "added_tokens": [],
    ...     "model": {"type": "WordLevel", "unk_token": "go",
    ...               "vocab": {"ready": 0, "set": 1, "go": 2, "now": 3}}}''')
    >>> words = pd.DataFrame({"word": ["ready", "set"]})
    >>> OnnxTransformer(folder, outputs=Generate(max_tokens=2)).transform(words)
         text  complete
    0  set go     False
    1  go now      True
    """

    schema: Any = None
    _: KW_ONLY
    max_tokens: int = 256
    stop: str | Sequence[str] = ()
    temperature: float = 0
    seed: int = 0

    task_name = "generation"

    def _without_classes(self) -> Self:
        if self.schema is None:
            return self
        from onnxtransform._tasks.generation.fields.schema import describe

        return replace(self, schema=describe(self.schema))


def checked_options(spec: Generate) -> dict[str, Any]:
    """Give all but the schema, as plain data."""
    if _is_integer(spec.schema):
        hint = f"name the option, as in Generate(max_tokens={spec.schema})."
        raise SchemaError(f"The schema is {spec.schema}, which is not a type.", hint)
    stop = [spec.stop] if isinstance(spec.stop, str) else spec.stop
    faults = {
        "a positive integer for max_tokens": not _is_integer(spec.max_tokens)
        or spec.max_tokens < 1,
        f"at most {MOST_TOKENS} for max_tokens": _is_integer(spec.max_tokens)
        and spec.max_tokens > MOST_TOKENS,
        "an integer for seed": not _is_integer(spec.seed),
        "0 or a positive number for temperature": not isinstance(spec.temperature, numbers.Real)
        or not 0 <= spec.temperature < math.inf,
        "a text or a list of texts for stop, and no empty one": not isinstance(stop, list | tuple)
        or not all(isinstance(each, str) and each for each in stop),
    }
    if wanted := next((words for words, is_found in faults.items() if is_found), None):
        raise SchemaError(f"{spec!r} is not valid.", f"pass {wanted}.")
    if not are_unicode(stop):
        raise SchemaError(f"{spec!r} has a stop that is not valid Unicode.", "pass it in UTF-8.")
    if stop and spec.schema is not None:
        raise SchemaError(f"{spec!r} has stop, but a record ends with its fields.", "leave it out.")
    return {
        "max_tokens": int(spec.max_tokens),
        "stop": [*map(str, stop)],
        "temperature": float(spec.temperature),
        "seed": int(spec.seed),
    }


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)

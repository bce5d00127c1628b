"""The options of question answering."""

from dataclasses import dataclass

from onnxtransform._core.public import public
from onnxtransform._tasks.task_output import TaskOutput


@public
@dataclass(frozen=True, repr=False, kw_only=True)
class Answer(TaskOutput):
    """Return the span of each context that answers its question, as ``outputs``.

    The columns are ``answer``, ``start``, ``end`` and ``score``. This is the default of a model by
    name that answers questions, so it is needed only for its options. See
    :ref:`Answers <by-name#answers>`.

    Parameters
    ----------
    optional : bool, default=False
        Whether the model may say that the context has no answer, as those that were trained on
        SQuAD 2.0 can. The answer is then the empty text. This is ``handle_impossible_answer`` in
        transformers 4.
    max_tokens : int, default=15
        The most tokens in an answer, before it is widened to whole words.

    See Also
    --------
    Text : Feed a question and a context, with options.

    Examples
    --------
    This model only looks for the word "Ada", and otherwise prefers no answer.

    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> import onnx
    >>> import pandas as pd
    >>> from onnxtransform import Answer, Constant, OnnxTransformer
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N, L] input_ids) => (float[N, L] start_logits, float[N, L] end_logits)
    ...     <float[6] table = {0, 0, 50, 0, 0, 100}> {
    ...         start_logits = Gather(table, input_ids)
    ...         end_logits = Gather(table, input_ids)
    ...     }
    ... ''')
    >>> folder = Path(mkdtemp())
    >>> onnx.save(model, folder / "model.onnx")
    >>> _ = (folder / "vocab.txt").write_text("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\nada\\n")
    >>> _ = (folder / "config.json").write_text('{"architectures": ["BertForQuestionAnswering"]}')
    >>> letters = pd.DataFrame({"letter": ["Yours truly, Ada", "Yours truly"]})
    >>> inputs = [Constant("Who signed?"), "letter"]
    >>> OnnxTransformer(folder, inputs=inputs, outputs=Answer(optional=True)).transform(letters)
      answer  start  end  score
    0    Ada     13   16    1.0
    1             0    0    1.0
    """

    optional: bool = False
    max_tokens: int = 15

    task_name = "answers"

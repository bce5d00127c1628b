"""Settle what ``Text(overflow="auto")`` does with a text that is too long for the model.

Embedders, classifiers and cross-encoders were trained on truncated texts, and sentence-transformers
truncates for them. A language model gets an error, and a token classifier reads all of the text.
"""

from typing import Any

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import Message, option, spec_call
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared, Result
from onnxtransform._inputs.text.chunks import room_for_text
from onnxtransform._inputs.text.encoder import shared_encoder


def with_overflow(
    given: dict[str, Any], texts: int, prepared: Prepared, shape: BatchShape, of_task: str | None
) -> dict[str, Any]:
    """Give a binding's options with "auto" settled. A task may have its own way with long texts."""
    options = dict(given)
    length_given = options.pop("length_given")
    if options["overflow"] == "auto":
        options["overflow"] = of_task or _for_outputs(options, length_given, prepared, shape)
    if options["overflow"] == "truncate_left" and options["prompt"]:
        room = room_for_text(shared_encoder(prepared.shared, options))
        if texts > 1 or (room is not None and room < 1):
            raise SchemaError(
                Message(
                    option(overflow="truncate_left") + " keeps the prompt, so it needs one column ",
                    "of text, and room for that beside the prompt.",
                ),
                "leave out the prompt, or pass " + option(overflow="error") + ".",
            )
    return options


def for_generation(given: dict[str, Any], new_tokens: int, least: int) -> dict[str, Any]:
    """Give the options with room for the new tokens. A row's own take at ``least`` so many."""
    options = {key: value for key, value in given.items() if key != "length_given"}
    if options["overflow"] == "chunk":
        raise SchemaError(
            option(overflow="chunk") + " has no meaning for generated text.",
            "leave it out, or pass " + option(overflow="truncate") + ".",
        )
    if options["overflow"] == "auto":
        options["overflow"] = "error"
    if most := options["max_length"]:
        if most - new_tokens < least:
            fewer = Message(
                "pass " + spec_call("Generate", max_tokens=(most - least + 1) // 2), ", or "
            )
            raise SchemaError(
                f"The model takes {most} tokens, but the shortest prompt has {least}, and "
                f"{new_tokens} more may be generated.",
                (fewer if most > least else "") + Message("shorten the prompt."),
            )
        options |= {"max_length": most - new_tokens, "new_tokens": new_tokens}
    return options


def _for_outputs(
    options: dict[str, Any], length_given: bool, prepared: Prepared, shape: BatchShape
) -> str:
    if any(_reads_the_end(result.spec) for result in prepared.results):
        # A tokenizer that is set to keep the end was meant for this.
        return "truncate" if options["cut_side"] == "left" else "error"
    scores_words = any(_scores_words(prepared, each, options, shape) for each in prepared.results)
    takes = any(result.spec.take is not None for result in prepared.results)
    return "error" if scores_words and (takes or not length_given) else "truncate"


def _reads_the_end(output: Output) -> bool:
    """Whether a text without its end would be another question, whoever chose the length."""
    has_words = any(isinstance(each, str) for each in (() if output.take is None else output.take))
    if output.pool == "last":
        return has_words or output.apply != "normalize"  # which makes it an embedding
    return output.pool == "log_likelihood" or has_words


def _scores_words(
    prepared: Prepared, result: Result, options: dict[str, Any], batch: BatchShape
) -> bool:
    """Whether it is a language model's logits. Their maximum is an embedding, as in SPLADE."""
    if "logits" not in result.spec.tensor.lower() or result.spec.pool == "max":
        return False
    tensor = prepared.graph.outputs[result.index]
    shape = prepared.analysis.shapes(batch.at(batch.fixed_rows or 1))[tensor].shape
    width = (shape or getattr(result.declared, "shape", None) or (None,))[-1]
    words = shared_encoder(prepared.shared, options).tokenizer.size
    return isinstance(width, int) and width >= words

"""Work out which inputs a ``Text`` feeds, and how long its rows may be."""

import numbers
from collections.abc import Collection, Hashable, Mapping
from typing import Any

from onnxtransform._cells.strings import are_unicode
from onnxtransform._core.errors import ModelError, SchemaError, check_choice, listing, short
from onnxtransform._core.message import COLUMN, Message, fix, spec_call
from onnxtransform._core.types import TensorType, ValueType, known_sizes
from onnxtransform._engine.prepared import Prepared
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.tabular.spec import Constant
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.spec import Text
from onnxtransform._inputs.text.tokenizer import shared_tokenizer

# Exact words: an input such as key_padding_mask or global_attention_mask means something else.
_IDS = ("input_word_ids", "input_ids", "token_ids", "ids", "tokens")
_ROLES = {
    "mask": ("attention_mask", "input_mask", "attn_mask", "mask"),
    "types": ("token_type_ids", "input_type_ids", "segment_ids", "type_ids"),
    "positions": ("position_ids",),
}
_LEAST_ID_BYTES = 4
OFFSETS = "offsets"
# These describe a tokenizer, but the binding holds only what follows from them.
_SETTLED = (
    *("prompts", "default_prompt", "length_doubt", "pad_to", "masks_padding"),
    *("named_tokens", "chat_control_tokens"),
)


def _takes_ids(kind: ValueType) -> bool:
    if not isinstance(kind, TensorType) or kind.dtype.kind not in "iu":
        return False
    return kind.dtype.itemsize >= _LEAST_ID_BYTES and (
        kind.shape is None or len(kind.shape) in (1, 2)
    )


def id_input(types: Mapping[str, ValueType]) -> str:
    """Find the input that gets the token ids of a ``Text`` that names none."""
    others = [word for words in _ROLES.values() for word in words]
    names = [
        name
        for name, kind in types.items()
        if _takes_ids(kind) and not any(word in name.lower() for word in others)
    ]
    named = [name for name in names if any(word in name.lower() for word in _IDS)]
    if len(found := named or names) != 1:
        raise SchemaError(
            f"Text needs one input for token ids, but the model has {listing(found)} among "
            f"{listing(types)}.",
            Message(
                "say which one is meant, as in ",
                fix(inputs={"input_ids": spec_call("Text", COLUMN)}),
                ". A model that takes strings needs no Text, only the column's name.",
            ),
        )
    return found[0]


def is_bag_of_tokens(graph: Graph) -> bool:
    """Whether it is a static embedder that takes all texts end to end, and where each starts."""
    return graph.inputs.keys() - graph.stored == {"input_ids", OFFSETS}


def fit_text(
    name: str,
    prepared: Prepared,
    spec: Text,
    first_text: str | None,
    columns: list[Hashable],
    options: dict[str, Any],
    taken: Collection[str],
    batch_axis: int,
) -> TextBinding:
    """``options`` describe the tokenizer. The ``taken`` inputs have sources of their own."""
    kind = prepared.input_types[name]
    if not isinstance(kind, TensorType) or not _takes_ids(kind):
        raise SchemaError(
            f"Model input {name!r} ({kind}) cannot take token ids.",
            "give Text to an input of integers, such as input_ids. An input of strings needs "
            "only the column's name.",
        )
    texts = len(columns) + (first_text is not None)
    if not columns or texts > 2:
        raise SchemaError(f"{spec!r} has {len(columns)} columns.", "pass one, or a pair.")
    check_choice("overflow", spec.overflow, ("auto", "truncate", "truncate_left", "chunk", "error"))
    sizes = known_sizes(kind.shape or (None, None))
    sizes = sizes[::-1] if batch_axis else sizes
    if is_bag_of_tokens(prepared.graph):
        options = {**options, "special_tokens": False}
    tokenizer = shared_tokenizer(prepared.shared, options)
    length, most = sizes[-1] or options["pad_to"], spec.max_length
    if most is None:
        _check_length_is_known(options, prepared)
        most = min(filter(None, (options["max_length"], length)), default=None)
    least = tokenizer.special_tokens(texts) + texts
    if most is not None and not (
        isinstance(most, numbers.Integral) and least <= int(most) <= (length or most)
    ):
        ceiling = f" and at most {length}" if length else ""
        raise SchemaError(
            f"max_length={short(most)} does not suit model input {name!r} ({kind}).",
            f"pass an integer of at least {least}{ceiling}.",
        )
    companions = _companions(name, [each for each in prepared.input_types if each not in taken])
    if "positions" in companions and options["first_position"] is None and tokenizer.pad_id == 1:
        raise ModelError(
            f"Model input {companions['positions']!r} may count from 0, or from 2 as in RoBERTa, "
            "whose pad id the tokenizer has.",
            "put the model's config.json beside it or its tokenizer. Its model_type says which.",
        )
    if "mask" in companions and options["pad_to"] and not options["masks_padding"]:
        companions["ones"] = companions.pop("mask")
    return TextBinding(
        input=name,
        columns=tuple(columns),
        shape=(length,),
        row_axis=batch_axis if len(sizes) == 2 else None,
        fixed_rows=sizes[0] if len(sizes) == 2 else None,
        pad=tokenizer.pad_id,
        mask=companions.pop("mask", None),
        companions=companions,
        options={
            **{name: value for name, value in options.items() if name not in _SETTLED},
            "max_length": most and int(most),
            "prompt": _prompt(spec, options),
            "overflow": spec.overflow,
            "length_given": spec.max_length is not None,
        },
        pad_left=options["pad_side"] == "left" and _reads_the_end(prepared, length),
        first_text=first_text,
    )


def split_constant(spec: Text) -> tuple[str | None, Any]:
    """Give a pair's constant first text, if it has one, and the columns."""
    given = spec.column if isinstance(spec.column, list | tuple) else [spec.column]
    if not any(isinstance(each, Constant) for each in given):
        return None, spec.column
    match given:
        case [Constant(str() as text, row_axis=None), column] if not isinstance(column, Constant):
            if are_unicode([text]):
                return str(text), [column]
    raise SchemaError(
        f"{spec!r} is not valid.",
        "only the first text of a pair can be a Constant, and its value must be UTF-8 text.",
    )


def _check_length_is_known(options: dict[str, Any], prepared: Prepared) -> None:
    """Only an embedder's length can lie in a file that is out of reach, or depend on the task."""
    if options["length_doubt"] and not any("logit" in name for name in prepared.graph.outputs):
        given = fix(inputs=spec_call("Text", COLUMN, max_length=256))
        raise ModelError(options["length_doubt"], "pass the length, as in " + given + ".")


def _prompt(spec: Text, options: dict[str, Any]) -> str:
    prompts, given = options["prompts"], spec.prompt
    name = options["default_prompt"] if given is None else given
    if not name or name in prompts:
        return prompts.get(name) or ""
    if given is None:
        raise ModelError(
            f"The model has {name!r} for default_prompt_name in config_sentence_transformers.json, "
            f"but its prompts are {listing(prompts)}.",
            Message(
                "pass " + spec_call("Text", COLUMN, prompt=...),
                " with the text to put in front, or with '' for none.",
            ),
        )
    if given[-1].isalnum() and given.split() == [given]:
        raise SchemaError(
            f"prompt={given!r} is not the name of one of the model's prompts: {listing(prompts)}.",
            f"pass the text to put in front with its separator, such as {given + ': '!r}, or leave "
            "the prompt out.",
        )
    return given


def _reads_the_end(prepared: Prepared, length: int | None) -> bool:
    """Whether rows of a fixed length have to end in their last token.

    Where the length is free, padding that changes a result is found by trial, and left out. And we
    pool or cut an axis of tokens ourselves, which takes the padding to be at its end.
    """
    if not length:
        return False
    whole = [
        result.name
        for result in prepared.results
        if not result.spec.pool
        and length not in (getattr(result.declared, "shape", None) or ())[1:]
    ]
    if whole and len(whole) < len(prepared.results):
        raise SchemaError(
            f"The tokenizer pads on the left, which {listing(whole)} may depend on, but the other "
            "outputs have an axis of tokens, which needs padding on the right.",
            "ask for the two kinds of outputs with an estimator each.",
        )
    return bool(whole)


def _companions(ids: str, inputs: list[str]) -> dict[str, str]:
    """Find the inputs named like the ids: query_attention_mask goes with query_input_ids."""
    word = next((word for word in _IDS if word in ids.lower()), None)
    prefix, _, suffix = ids.lower().partition(word) if word else ("", "", "")
    by_name = {name.lower(): name for name in inputs}
    return {
        role: by_name[prefix + each + suffix]
        for role, words in _ROLES.items()
        for each in reversed(words)
        if prefix + each + suffix in by_name
    }

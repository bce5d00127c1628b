"""Bring the pickled state of an earlier release up to the current format, one version at a time.

A migration describes two formats as they were. It must not use the classes that read the state.
"""

import json
import re
from typing import Any

from onnxtransform._core.errors import ModelError

FORMAT_VERSION = 7
State = dict[str, Any]


def migrate(state: State) -> State:
    if state["format"] > FORMAT_VERSION:
        raise ModelError(
            f"This estimator was saved in format {state['format']}, and this release reads "
            f"up to {FORMAT_VERSION}.",
            "upgrade onnxtransform.",
        )
    for version in range(state["format"], FORMAT_VERSION):
        state = _TO_NEXT_FORMAT[version](state)
    return state


def _from_format_1(state: State) -> State:
    """Format 2 added tokenizers, and heads for pooling and activations."""
    schema = state["schema"] and {**state["schema"], "heads": {}}
    return {**state, "model": {**state["model"], "tokenizers": {}}, "schema": schema}


_NEW_TEXT_OPTIONS = {"pad_id": None, "pad_side": "right", "first_position": None}
_FIELDS_IN_FORMAT_3 = {
    "tensor": ("shape", "widths", "column_axis", "fill", "categories", "unknown"),
    "ragged": ("shape", "pad", "mask", "fill"),
    "text": ("shape", "pad", "mask", "companions", "options", "pad_left"),
    "image": ("shape", "options"),
    "value": ("fill",),
    "map": ("keyed_by_name",),
    "constant": ("value",),
}


def _from_format_2(state: State) -> State:
    """In format 2, every binding had the fields of all kinds. In format 3 it has only its own.

    Format 3 also added the axis along which columns are joined, and more of a text's settings.
    """

    def trimmed(binding: State) -> State:
        every = {
            **binding,
            "keyed_by_name": bool(binding["widths"]),
            "column_axis": _column_axis(binding),
            "pad_left": False,
        }
        if binding["kind"] == "text":
            every["options"] = {**_NEW_TEXT_OPTIONS, **binding["options"]}
        names = ("kind", "input", "columns", "row_axis", "fixed_rows")
        return {name: every[name] for name in (*names, *_FIELDS_IN_FORMAT_3[binding["kind"]])}

    tokenizers = {
        name: {**_NEW_TEXT_OPTIONS, **each} for name, each in state["model"]["tokenizers"].items()
    }
    if schema := state["schema"]:
        schema = {
            **schema,
            "bindings": [*map(trimmed, schema["bindings"])],
            "batching": {**schema["batching"], "least_rows": 1},
        }
    return {
        **state,
        "model": {**state["model"], "tokenizers": tokenizers, "multi_label": None},
        "schema": schema,
    }


def _column_axis(binding: State) -> int | None:
    """Format 2 put equal lists end to end, even where only a later axis has one place for each."""
    if binding["kind"] != "tensor" or len(set(binding["widths"])) != 1 or not binding["widths"][0]:
        return None
    long = [axis for axis, size in enumerate(binding["shape"]) if size != 1]
    fits = [axis for axis in long if binding["shape"][axis] == len(binding["columns"])]
    return fits[0] if len(fits) == 1 and fits[0] != long[0] else None


def _from_format_3(state: State) -> State:
    """Format 4 added the row cache, models by name, and a text's prompt and overflow.

    It stores a pathlib.Path as text. One that an earlier format holds needs no change.
    """
    model, attributes = state["model"], state["attributes"]
    if schema := state["schema"]:
        added = {"prompt": "", "overflow": "truncate"}
        bindings = [
            {**each, "options": {**each["options"], **added}} if each["kind"] == "text" else each
            for each in schema["bindings"]
        ]
        schema = {**schema, "bindings": bindings, "mix_rows": attributes["mix_rows"]}
        schema |= {"labels": (), "read": [], "chunks": []}
    # skops cannot store None as a key.
    tokenizers = {name or "": {**each, "prompts": {}} for name, each in model["tokenizers"].items()}
    return {
        **state,
        "attributes": {**attributes, "cache": None, "cache_limit": "10GiB"},
        "model": {**model, "tokenizers": tokenizers, "configuration": None},
        "schema": schema,
    }


_TEXT_OPTIONS_OF_FORMAT_5 = {
    "types": True,
    "special_tokens": True,
    "dropped_id": None,
    "token_characters": None,
    "needs_fit": "",
}
_OLD_POOLING = "It came in a pickle of an earlier release, which took the mean without knowing."
_OLD_LENGTH = "The model came in a pickle of an earlier release, which lacks its original's length."
_OLD_SIDE = "The tokenizer came in a pickle of an earlier release, which lacks the side to cut."
_CUTS_LEFT = re.compile(r'"truncation":\s*\{[^}]*"Left"')
_SCALES_BATCH = re.compile(r"the DynamicQuantize(Linear|MatMul|LSTM) .*mixes rows", re.DOTALL)
_OLD_POSITIONS = (
    "This estimator was fitted by an earlier release, which gives the model positions from 0, but "
    "its tokenizer looks like RoBERTa's, whose positions start at 2."
)


def _from_format_4(state: State) -> State:
    """Format 5 has a task apart from the schema, and knows more of tokenizers and of pooling.

    The schema keeps the values that it was fitted to give. What the model's part holds is used only
    by a later fit, so it gets the new defaults as far as it has what they need.
    """
    model, schema = state["model"], state["schema"]
    if configuration := model["configuration"]:
        unread = {"pool": None, "pooled": ("text_embeds",), "doubt": _OLD_POOLING}
        configuration = unread | configuration
    added = {"default_prompt": (configuration or {}).get("prompt"), "length_doubt": ""}
    if configuration and not configuration["task"] and str(model["source"]).startswith("hf://"):
        added["length_doubt"] = _OLD_LENGTH
    tokenizers = {name: _tokenizer_5(each | added) for name, each in model["tokenizers"].items()}
    readings = {f"tokenizer:{name}": each for name, each in tokenizers.items()}
    if configuration:
        readings |= {"task": _named_task_5(configuration), "image": configuration["image"] or {}}
    if model.get("multi_label") is not None:  # early pickles of format 3 lack it
        readings["multi_label"] = model["multi_label"]
    kept = ("source", "form", "path", "embedded", "fingerprint")
    model = {**{key: model[key] for key in kept}, "other_graphs": {}, "readings": readings}
    task = schema and _fitted_task_5(schema)
    return {**state, "model": model, "task": task, "schema": schema and _schema_5(schema)}


def _named_task_5(configuration: State) -> State:
    task = {"read": configuration["read"], "heads": {}, "chunks": []}
    if name := {"classes": "classify", "entities": "entities"}.get(configuration["task"]):
        labels = tuple(configuration["labels"])
        return {**task, "name": name, "labels": labels, "apply": configuration["apply"]}
    own = ("pool", "doubt", "pooled", "dense", "apply", "prompt", "pools_prompt")
    task |= {key: configuration[key] for key in own if key in configuration}
    return {**task, "name": "embed", "declared": bool(configuration["task"])}


def _fitted_task_5(schema: State) -> State:
    """An embedding is all in its heads, so it counts as a tensor."""
    task = {key: schema[key] for key in ("read", "heads", "chunks")}
    if not schema["labels"]:
        return {**task, "name": "tensors"}
    name = "entities" if schema["outputs"][0]["name"] == "entities" else "classify"
    return {**task, "name": name, "labels": schema["labels"]}


def _schema_5(schema: State) -> State:
    scales_batch = bool(_SCALES_BATCH.fullmatch(schema["batching"]["alone_because"] or ""))
    return {
        **{k: v for k, v in schema.items() if k not in ("read", "heads", "chunks", "labels")},
        "bindings": [*map(_binding_5, schema["bindings"])],
        "batching": {**schema["batching"], "scales_batch": scales_batch},
    }


def _tokenizer_5(options: State) -> State:
    options = {**options, **_TEXT_OPTIONS_OF_FORMAT_5, "pad_to": None, "masks_padding": True}
    if options["cut_side"] == "right" and _CUTS_LEFT.search(options["definition"]):
        options["needs_fit"] = _OLD_SIDE
    if options["lowercase"]:  # format 4 lowered the special tokens in a text too
        file = json.loads(options["definition"])
        own = file["normalizer"]
        steps = own.get("normalizers", [own]) if own else []
        file["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *steps]}
        options |= {"definition": json.dumps(file), "lowercase": False}
    return options


def _binding_5(binding: State) -> State:
    binding = {**binding, "allow_rounding": True}
    if binding["kind"] == "image":
        binding["options"] = {**binding["options"], "crop_rounding": "down"}
    if binding["kind"] == "text":
        options = binding["options"] = {**binding["options"], **_TEXT_OPTIONS_OF_FORMAT_5}
        counts_from_zero = (
            "positions" in binding["companions"] and options["first_position"] is None
        )
        if counts_from_zero and (binding["pad"] == 1 or _pads_with_one(options["definition"])):
            options["needs_fit"] = _OLD_POSITIONS
    return binding


def _pads_with_one(definition: str) -> bool:
    """Format 2 took 0 for the pad id where no setting named a pad token."""
    added = json.loads(definition).get("added_tokens") or []
    return any((each["id"], each["content"]) == (1, "<pad>") for each in added)


def _from_format_5(state: State) -> State:
    """In format 6, an output's columns may have the source's own names, without a prefix."""
    if schema := state["schema"]:
        schema = {**schema, "outputs": [{**each, "bare": False} for each in schema["outputs"]]}
    return {**state, "schema": schema}


def _from_format_6(state: State) -> State:
    """Format 7 added contributions, and margins beside a classifier's probabilities.

    An older classifier gets none: a calibrator around it would then be handed margins, although it
    was fitted on probabilities.
    """
    attributes = {**state["attributes"], "variant": None}
    if "logits" in attributes:
        attributes = {**attributes, "_margins_": None, "candidates": None}
    if schema := state["schema"]:
        schema = {**schema, "outputs": [{**each, "variant": ""} for each in schema["outputs"]]}
        schema["bindings"] = [*map(_binding_7, schema["bindings"])]
    return {**state, "attributes": attributes, "schema": schema}


def _binding_7(binding: State) -> State:
    """Only generated text is cleaned up, and no earlier format generates any."""
    if binding["kind"] != "text":
        return binding
    options = {**binding["options"], "clean_up": False}
    return {**binding, "options": options, "first_text": None, "overlap": None}


_TO_NEXT_FORMAT = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
    4: _from_format_4,
    5: _from_format_5,
    6: _from_format_6,
}

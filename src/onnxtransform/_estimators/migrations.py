"""Bring the pickled state of an earlier release up to the current format, one version at a time.

A migration describes two formats as they were. It must not use the classes that read the state.
"""

from typing import Any

from onnxtransform._core.errors import ModelError

FORMAT_VERSION = 3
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


_FIELDS_IN_FORMAT_3 = {
    "tensor": ("shape", "widths", "fill", "categories", "unknown"),
    "ragged": ("shape", "pad", "mask", "fill"),
    "text": ("shape", "pad", "mask", "companions", "options"),
    "image": ("shape", "options"),
    "value": ("fill",),
    "map": ("keyed_by_name",),
    "constant": ("value",),
}


def _from_format_2(state: State) -> State:
    """In format 2, every binding had the fields of all kinds. In format 3 it has only its own."""

    def trimmed(binding: State) -> State:
        every = {**binding, "keyed_by_name": bool(binding["widths"])}
        names = ("kind", "input", "columns", "row_axis", "fixed_rows")
        return {name: every[name] for name in (*names, *_FIELDS_IN_FORMAT_3[binding["kind"]])}

    if not (schema := state["schema"]):
        return state
    return {**state, "schema": {**schema, "bindings": [*map(trimmed, schema["bindings"])]}}


_TO_NEXT_FORMAT = {1: _from_format_1, 2: _from_format_2}

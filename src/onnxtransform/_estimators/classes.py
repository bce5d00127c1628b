"""Find a model's classes, and match them with the user's names for them and with ``y``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxtransform._core.errors import SchemaError, listing, short
from onnxtransform._core.message import Words, fix
from onnxtransform._core.types import Array
from onnxtransform._engine.output import Output
from onnxtransform._graph.classifiers import class_labels
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.labels import classes_by_sign
from onnxtransform._tasks.classify import distinct_names

_NAME_THEM = "name the model's classes in that order with " + fix(classes=[...])


def find_classes(
    graph: Graph,
    requests: Mapping[str, Output],
    sample: dict[str, Array],
    given: Any,
    *,
    margins: bool,
) -> list[Any]:
    """List the model's own classes, from its graph or else from its outputs for a few rows."""
    tensors = [output.tensor for output in requests.values()]
    own = class_labels(graph, tensors) or (tensors[1:] and classes_by_sign(graph, *tensors))
    scores = next((values for role, values in sample.items() if role != "label"), None)
    count = None if scores is None else max(scores.shape[1], 2)
    if own and (count in (None, len(own)) or margins):
        return list(own)
    texts = any(isinstance(each, str) for each in sample.get("label", np.empty(0)).flat)
    if given is not None and (texts or not count):
        names = read_classes(given)
        return names if isinstance(names[0], str) == texts else list(range(len(names)))
    if count and not texts:
        return list(range(count))
    raise SchemaError(
        "The model does not list its classes.",
        "pass " + fix(classes=[...]) + ", in the model's order.",
    )


def name_classes(own: list[Any], given: Any) -> list[Any]:
    """The name of each of the model's ``own`` classes."""
    if given is None:
        return own
    names = read_classes(given)
    if len(names) != len(own):
        raise SchemaError(
            f"classes has {len(names)} names, but the model has {len(own)}: {listing(own)}.",
            "pass one name for each, in that order.",
        )
    # A model that has only codes may be given any names, but named classes must not swap.
    if own != list(range(len(own))) and any(
        a != b and a in own for a, b in zip(names, own, strict=True)
    ):
        raise SchemaError(
            f"classes is {listing(names)}, but the model's own order is {listing(own)}.",
            "leave classes out, or pass them in the model's order.",
        )
    return names


def read_classes(given: Any) -> list[Any]:
    names = np.asarray(
        distinct_names(given) if isinstance(given, Mapping) else given, object
    ).tolist()
    plain = isinstance(names, list) and (
        all(isinstance(name, str) for name in names)
        or all(isinstance(name, int | float | np.number | np.bool_) for name in names)
    )
    if not plain or len(set(names)) < len(names):
        raise SchemaError(
            f"classes={short(given)} is not valid.",
            "pass a list of different strings or numbers, in the order of the model's scores.",
        )
    return list(names)


def check_positions(candidates: list[Any], y: Array | None) -> None:
    """Users number their candidates as they listed them, and scikit-learn's ensembles as sorted."""
    if y is None or y.ndim > 1 or candidates == sorted(candidates):
        return
    seen = set(y.tolist())
    if not seen <= set(candidates) and seen <= set(range(len(candidates))):
        raise SchemaError(
            f"y holds positions, which may count the candidates as listed, {listing(candidates)}, "
            "or in sorted order.",
            "give each number its wording, as in "
            + fix(candidates={0: ..., 1: ...})
            + ", or pass a y of the classes themselves. Inside an ensemble or cross_val_predict, "
            "which number the classes, list the candidates in sorted order.",
        )


def classes_for(
    names: list[Any], y: Array | None, keep_order: bool, otherwise: Words = _NAME_THEM
) -> tuple[Array, Array]:
    """The classes in the coding of ``y``, and the position of each among ``names``.

    scikit-learn's metrics assume sorted classes, and its ensembles hand their members codes. With
    ``keep_order``, the classes stand as in the estimator that was exported.
    """
    order = np.arange(len(names)) if keep_order else np.argsort(names)
    classes = np.array(names, object if isinstance(names[0], str) else None)[order]
    if y is None:
        return classes, order
    if y.ndim > 1:
        raise SchemaError(f"y has shape {y.shape}.", "pass one class for each row.")
    seen = dict.fromkeys(y.tolist())
    if seen.keys() <= set(names):
        return (
            classes.astype(bool) if y.dtype == bool and set(names) == {0, 1} else classes
        ), order
    if seen.keys() <= set(range(len(names))):
        return np.arange(len(names)), np.argsort(names)
    raise SchemaError(
        f"Unknown label type: y holds {listing(each for each in seen if each not in names)}, but "
        f"the model's classes are {listing(names)}.",
        "pass a y of those classes or of their sorted positions, or " + otherwise + ".",
    )

"""``Contributions``, and where it may stand in the ``outputs`` parameter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from onnxtransform._core.errors import short
from onnxtransform._core.public import public
from onnxtransform._core.types import Array

NAME = "contributions"
"""The name of the output, unless ``outputs`` is a dict."""


@public
@dataclass(frozen=True, repr=False, eq=False)
class Contributions:
    """Return each column's exact SHAP value, as an entry of ``outputs``.

    It gives what the predictors' ``contributions`` method gives, also for lazy tables, and beside
    other outputs. See :ref:`Contributions <contributions>`.

    Parameters
    ----------
    target : class or int, default=None
        The class to explain, or the position of a regressor's target. By default it is the second
        of two classes, or else each row's predicted one.
    background : table, default=None
        Rows with the model's columns, in memory or lazy, from which ``fit`` takes the covers of
        trees or the means of a linear model. It is needed only if the model's file has none.
        A fitted estimator's pickle holds those numbers in place of the table.

    See Also
    --------
    OnnxClassifier.contributions : The same values, from a predictor.
    Output : Return a tensor of the model.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from onnxtransform import Contributions, OnnxTransformer, to_onnx
    >>> flats = pd.DataFrame({"rooms": [1.0, 1.0, 3.0, 3.0], "floor": [0.0, 5.0, 0.0, 5.0]})
    >>> model = to_onnx(DecisionTreeRegressor().fit(flats, [100, 120, 300, 320]), flats)
    >>> outputs = {"rent": "variable", "why": Contributions()}
    >>> OnnxTransformer(model, outputs=outputs).fit_transform(flats).round(3)
        rent  why_rooms  why_floor  why_base
    0  100.0     -100.0      -10.0     210.0
    1  120.0     -100.0       10.0     210.0
    2  300.0      100.0      -10.0     210.0
    3  320.0      100.0       10.0     210.0
    """

    target: Any = None
    background: Any = None

    def __repr__(self) -> str:
        shown = [] if self.target is None else [f"target={short(self.target)}"]
        if self.background is not None:
            shown.append(f"background=<{type(self.background).__name__}>")
        return f"Contributions({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        """Tables have no equality that gives one answer, so a background must be the same one."""
        if not isinstance(other, Contributions):
            return NotImplemented
        return self.background is other.background and bool(self.target == other.target)

    def __hash__(self) -> int:
        return id(self.background)

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        """A clone shares the background, which may be large, or lazy and so beyond copying."""
        return self


@public
@dataclass(frozen=True, eq=False)
class BackgroundSummary:
    """This stands for a background in a pickle, and serves further fits of the same model."""

    fingerprint: str
    arrays: tuple[Array, ...]


def named_outputs(outputs: Any) -> list[tuple[Any, Any]]:
    """List the entries of ``outputs``, each with its name. Invalid ones are left to the engine."""
    if isinstance(outputs, Mapping):
        return list(outputs.items())
    items = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [
        (NAME if isinstance(each, Contributions) else getattr(each, "tensor", each), each)
        for each in items
    ]


def contributions_in(outputs: Any) -> dict[Any, Contributions]:
    return {name: each for name, each in named_outputs(outputs) if isinstance(each, Contributions)}


def with_each_replaced(outputs: Any, new: Callable[[Any, Contributions], Contributions]) -> Any:
    """Give ``outputs`` in its own form. ``new`` gets the name of each ``Contributions``, and it."""
    if not contributions_in(outputs):
        return outputs
    pairs = [
        (name, new(name, each) if isinstance(each, Contributions) else each)
        for name, each in named_outputs(outputs)
    ]
    if isinstance(outputs, Mapping):
        return dict(pairs)
    items = [each for _, each in pairs]
    return type(outputs)(items) if isinstance(outputs, list | tuple) else items[0]

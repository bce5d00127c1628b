"""An entry of the closed lists: an estimator's converter, and the parameters that it handles."""

from collections.abc import Callable
from typing import NamedTuple

from onnxtransform._export.parameters import Parameters
from onnxtransform._export.step import PipelineStep, Result

Converter = Callable[[PipelineStep], Result]
FLAG = (False, True)

_ALL = Parameters("copy copy_X max_iter n_jobs random_state tol verbose warm_start")


class Entry(NamedTuple):
    converter: Converter
    parameters: Parameters | None
    """It is None for a booster, whose converter has its own list. It is also None for other
    libraries' searches and selectors, since scikit-learn's code predicts from what they chose."""


def listed(
    names: str,
    converter: Converter,
    shared: Parameters | str = "",
    /,
    **handled: tuple[object, ...],
) -> dict[str, Entry]:
    """A name is scikit-learn's unless it has a library. A star is for Classifier and Regressor."""
    own = (Parameters(shared) if isinstance(shared, str) else shared) | Parameters(**handled)
    return dict.fromkeys(_spelled_out(names), Entry(converter, _ALL | own))


def unlisted(names: str, converter: Converter) -> dict[str, Entry]:
    return dict.fromkeys(_spelled_out(names), Entry(converter, None))


def _spelled_out(names: str) -> list[str]:
    full = [name if "." in name else f"sklearn.{name}" for name in names.split()]
    return [name.replace("*", task) for name in full for task in ("Classifier", "Regressor")]

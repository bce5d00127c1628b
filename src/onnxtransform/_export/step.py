"""What a converter is given, and what it gives back."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export.dependencies import Ancestry, Dependencies
from onnxtransform._export.features import Feature, matrix_features, one_per_value
from onnxtransform._export.fields import Field, matrix_fields
from onnxtransform._export.gates import Gate
from onnxtransform._export.parts import is_trained_on_same_rows
from onnxtransform._export.sums import Sums
from onnxtransform._model.builder import Builder
from onnxtransform._model.guards import guard_name
from onnxtransform._model.metadata import Limits

E = TypeVar("E", bound=Exception)


class Classes(NamedTuple):
    """The tensors of a classifier."""

    positions: str
    """The position of each row's label in ``classes_``."""
    probabilities: str | None
    """Doubles, with a column for each class."""
    margins: str | None = None
    """Doubles as ``decision_function`` gives them, with one column for two classes."""
    output_type: DType = FLOAT32
    outputs: list[Field] | None = None
    """The label and the scores, where they come ready from another model."""
    several: bool = False
    """Whether a row has several labels. ``positions`` then has a column for each, and the scores
    lie side by side as the source gives them."""


Result: TypeAlias = list[Feature] | Classes
Listing: TypeAlias = Literal["all", "likely", "some"]
"""How many of the categories of training a step lists. A "likely" list has all, unless X shows
that it lacks one."""


class NotedCategories(NamedTuple):
    feature: Feature
    known: list[Any]
    listing: Listing
    as_codes: bool


class Declined(Exception):
    """A converter cannot convert this step exactly. The reason and the way round it follow."""

    def __init__(self, reason: str, hint: str = "") -> None:
        self.reason, self.hint = reason, hint


class Refusal(NamedTuple):
    """An error that arises from a step carries this as ``refusal``, which ``accelerate`` reads."""

    path: tuple[str, ...]
    reason: str


def blame(error: E, path: tuple[str, ...], reason: str) -> E:
    """The first step to be blamed for an error is the innermost, and stays so."""
    vars(error).setdefault("refusal", Refusal(path, reason.removesuffix(".")))
    return error


class Data:
    """What the source pipeline itself holds at one place, as a function of X."""

    def __init__(
        self, function: Callable[[Any], Any], before: "Data | None" = None, maker: Any = None
    ) -> None:
        """``maker`` is the step whose result this is, if it is that of a step."""
        self._function, self.before, self.maker = function, before, maker

    def then(self, function: Callable[[Any], Any], maker: Any = None) -> "Data":
        return Data(function, self, maker)

    def of(self, X: Any) -> Any:
        return self._function(self.before.of(X)) if self.before else spare_copy(X)

    @functools.cached_property
    def sample(self) -> Any:
        """The data for the first rows of X. It shows the types in which scikit-learn computes."""
        return self._function(spare_copy(self.before.sample) if self.before else None)


@dataclass
class Export:
    """What all the steps of one call of ``to_onnx`` share."""

    add: Builder
    X: Any
    estimator: Any
    """The whole source."""
    append: Callable[["PipelineStep"], Result]
    """Converts any step, so that one which is made of others can have them converted."""
    columns: list[Field] = field(default_factory=list)
    """The columns of X, in its order."""
    converted: list[tuple["PipelineStep", Result]] = field(default_factory=list)
    """The converted steps, each after the steps that it depends on."""
    edges: dict[Field, list[Array]] = field(default_factory=dict)
    """Values of a field on which a threshold lies."""
    categories: dict[Field, list[Any]] = field(default_factory=dict)
    """The values of a field that a step looks up."""
    known: list[NotedCategories] = field(default_factory=list)
    """The categories that the steps have for their features, which ``audit`` counts against."""
    has_whole_models: bool = False
    """Whether the graph holds a model that came ready, and may have categories of its own."""
    values: dict[Field, list[Any]] = field(default_factory=dict)
    """Other values that a step's fitted state holds for a field, or texts made from them."""
    limits: dict[Field, Limits] = field(default_factory=dict)
    """The numbers that the source takes in a field, where it refuses any."""
    guards: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Columns of zeros, whose nodes fail on a row that must get no result, and each one's step."""
    with_nan: set[str] = field(default_factory=set)
    """The tensors into which an encoder may write NaN."""
    rounded: dict[str, DType] = field(default_factory=dict)
    """The tensors whose last bits may be other than in the source, and the type it computes in."""
    stored_zero: float | str | None = None
    """What the metadata says of the zeros that a sparse X stores."""
    tells_sparse: set[str] = field(default_factory=set)
    """How steps compute otherwise on a sparse matrix than on a dense one: in "values", or in
    "last bits"."""
    takes_none: set[Field] = field(default_factory=set)
    """The fields in which a step was fitted to expect None."""
    in_float32: bool = False
    """Whether something is computed in float32, and not with the roundings of the source."""
    undecided: list[tuple["PipelineStep", str, Callable[[Any], Array]]] = field(
        default_factory=list
    )
    """The steps that fail on rare rows, each with the reason and a test for such rows."""
    gates: dict[str, Gate] = field(default_factory=dict)
    """The gate of each lookup that has one, by the tensor of its values."""
    better_kept: list[tuple["PipelineStep", str]] = field(default_factory=list)
    """The steps that ``accelerate`` leaves in Python although they convert, with the reasons."""
    reads_by_position: bool = False
    """Whether feature code depends on which columns a table has, or on their order."""
    offered: dict[tuple[int, str], list[Feature]] = field(default_factory=dict)
    """The results of further methods, by the ``id`` of their estimator and the method's name."""
    sums: Sums = field(default_factory=Sums)
    """What the predictors have noted of their trees and weights."""
    joined: list[Field] = field(default_factory=list)
    """The further columns that are the results of branches in Python."""
    find_ancestry: Callable[[], Ancestry] | None = None
    """Only ``accelerate`` has one. It describes ``columns``, and then ``joined``."""
    lacks_names: bool = False
    """Whether a name was made up for a feature of several columns, since the source has none."""

    @functools.cached_property
    def ancestry(self) -> Ancestry | None:
        return self.find_ancestry() if self.find_ancestry else None

    @functools.cached_property
    def dependencies(self) -> Dependencies:
        own = self.ancestry.positions.tolist() if self.ancestry else range(len(self.columns))
        return Dependencies(self.add, zip([*self.columns, *self.joined], own, strict=False))

    @functools.cached_property
    def has_same_rows(self) -> bool:
        return is_trained_on_same_rows(self.estimator)

    @functools.cached_property
    def inputs(self) -> set[str]:
        return {each.name for each in self.add.graph.input}


@dataclass(frozen=True)
class PipelineStep:
    export: Export
    estimator: Any
    inputs: list[Feature]
    """The step's inputs, in the order in which it was fitted on them."""
    data: Data
    transforms: bool
    """Whether its ``transform`` is wanted, and not its predictions."""
    path: tuple[str, ...] = ()
    feeds_others: bool = False
    """Whether other steps go on from its predictions, and so need them in full precision."""
    further: tuple[str, ...] = ()
    """The further methods whose results the model gives, after its usual outputs."""

    @property
    def add(self) -> Builder:
        return self.export.add

    @functools.cached_property
    def features(self) -> list[Feature]:
        """The inputs, spread so that each value of a row is one feature."""
        return one_per_value(self.add, self.inputs)

    @functools.cached_property
    def result(self) -> Data:
        method = "transform" if self.transforms else "predict"
        return self.data.then(getattr(self.estimator, method), self.estimator)

    @functools.cached_property
    def result_types(self) -> list[DType]:
        """The types of the columns of the step's result."""
        return column_types(self.result.sample)

    def inner(self, name: str, estimator: Any, **changes: Any) -> "PipelineStep":
        path = (*self.path, name) if name else self.path
        return replace(self, estimator=estimator, path=path, further=(), **changes)

    def transform(self) -> list[Feature]:
        result = self.export.append(self)
        assert not isinstance(result, Classes)
        return result

    def classify(self) -> Classes:
        result = self.export.append(replace(self, feeds_others=True))
        if not isinstance(result, Classes):
            raise Declined(f"{self} is no classifier")
        return result

    def regress(self) -> list[Feature]:
        """A feature for each target."""
        result = self.export.append(replace(self, feeds_others=True))
        if isinstance(result, Classes):
            raise Declined(f"{self} is no regressor")
        (whole, *others), width = result, len(self.result_types)
        if others or whole.field.place is not None:
            return result
        tensor = self.add.reshape(whole.field.tensor, [-1, width])
        fields = matrix_fields(["variable"] * width, tensor, whole.dtype)
        return [replace(whole, field=each) for each in fields]

    def doubles(self, tensor: str, width: int, output_type: DType) -> list[Feature]:
        return matrix_features(tensor, width, FLOAT64, output_type)

    def rounds(self, tensor: str, dtype: DType) -> None:
        """Note that the source computes this tensor in this type, with roundings of its own."""
        self.export.in_float32 |= dtype == FLOAT32
        self.export.rounded[tensor] = dtype

    def reads_sparse(self, differs_in: Literal["values", "last bits"] = "values") -> bool:
        """Whether its input is sparse, for a step that computes otherwise on such an input."""
        sparse = is_sparse(self.data.sample)
        if sparse == is_sparse(self.export.X):  # otherwise an earlier step decides
            self.export.tells_sparse.add(differs_in)
        return sparse

    def offer(self, method: str, features: list[Feature]) -> None:
        """Note what a further method gives, such as ``score_samples``, for ``accelerate``."""
        self.export.offered[id(self.estimator), method] = features

    def may_fail(self, rows: str) -> None:
        """Note that the graph fails on such rows, which real tables have and the source answers."""
        self.export.better_kept.append((self, f"a graph would fail on {rows}"))

    def is_slower(self, reason: str) -> None:
        """Note why the source is faster than these nodes."""
        self.export.better_kept.append((self, reason))

    def guard(self, refused: str, reason: str) -> None:
        """Make the model fail, and give the reason, on a row for which a column is true."""
        add, name = self.add, self.add.fresh(guard_name(str(self), reason))
        places = add.cast(refused, np.dtype(np.int64))
        self.export.guards[add("Gather", add.constant([0.0]), places, name=name)] = self.path

    def refusal(self, reason: str, hint: str = "") -> ModelError:
        cause = f"to_onnx cannot convert the step {self}: {reason.removesuffix('.')}."
        return blame(ModelError(cause, self.hint(hint)), self.path, reason)

    def hint(self, first: str = "") -> str:
        """The ways to do without this step in the graph."""
        first = first or "train with another step in its place"
        return f"{first}, or call accelerate(estimator, X), which keeps that step in Python."

    def __str__(self) -> str:
        """Name the step's class, and its place as ``set_params`` writes it."""
        name = type(self.estimator).__name__
        return f"{name} ({'__'.join(self.path)})" if self.path else name


def column_types(data: Any) -> list[DType]:
    """NumPy's type for each column of what a step gave, or object if it has none."""
    if hasattr(data, "dtypes") and hasattr(data, "columns"):
        kinds = list(data.dtypes) if hasattr(data, "iloc") else [c.to_numpy().dtype for c in data]
    elif hasattr(data, "shape") and hasattr(data, "dtype"):
        kinds = [data.dtype] * int(np.prod(data.shape[1:]))
    else:
        return column_types(np.asarray(data))
    return [kind if isinstance(kind, np.dtype) else np.dtype(object) for kind in kinds]


def spare_copy(data: Any) -> Any:
    """A step with ``copy=False`` overwrites what it is given."""
    return data.copy() if is_sparse(data) else copy.copy(data)


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")

"""Give each picture the list of its objects."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import Column, Piece
from onnxtransform._core.errors import ExecutionError, ModelError, SchemaError, counted, short
from onnxtransform._core.message import COLUMN, fix, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.spec import Source
from onnxtransform._core.types import FLOAT32, Array, TensorType
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.image.binding import ImageBinding, ImageFeeder
from onnxtransform._inputs.image.kind import preprocessor_of
from onnxtransform._inputs.image.spec import Image
from onnxtransform._inputs.sources import feeds_tensors, free_columns
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._tables import Table, read_table
from onnxtransform._tasks.classify import in_order
from onnxtransform._tasks.objects import decoding, ultralytics
from onnxtransform._tasks.objects.detector import (
    ARCHITECTURE,
    ASK_FOR_TENSORS,
    Detector,
    configured_labels,
    of_transformers,
)
from onnxtransform._tasks.objects.spec import NAME, Objects
from onnxtransform._tasks.task import ReadyTask, Score, Task
from onnxtransform._tasks.task_output import task_output_in
from onnxtransform._tasks.tensors import Tensors

_FIELDS = "label", "score", "xmin", "ymin", "xmax", "ymax"
_NONE = np.zeros(0, np.float32)
_AS_IMAGE = "pass " + fix(inputs=spec_call("Image", COLUMN)) + "."


@dataclass(frozen=True, kw_only=True)
class Detect(Task):
    name = NAME

    column: str = NAME
    head: str = ""
    labels: tuple[str, ...] = ()
    """This is empty if the classes have no names."""
    has_own_labels: bool = False
    """Whether the model's files name the classes, and so say how many there are."""
    threshold: float = 0
    overlap: float | None = None

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        return cls() if configuration.architecture.endswith(ARCHITECTURE) else None

    @classmethod
    def read_ahead(cls, bundle: Bundle) -> None:
        if configured_labels(bundle) is not None:
            preprocessor_of(bundle)

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        """Whoever feeds tensors has no picture in whose pixels the boxes could be."""
        if choices.outputs is not None:
            return self, choices
        if feeds_tensors(choices.inputs, Image):
            return Tensors(read=self.read), choices
        return self, replace(choices, outputs=Objects())

    def fit(
        self,
        bundle: Bundle,
        graphs: Mapping[str, Graph],
        data: Any,
        choices: Choices,
        runtime: Runtime,
    ) -> tuple[ReadyTask, Table]:
        detector = ultralytics.of_ultralytics(graphs[MAIN]) or of_transformers(bundle, graphs[MAIN])
        if detector is None:
            raise ModelError(
                "Objects needs to know how the model's tensors hold boxes, and nothing says: it "
                "has neither the configuration of a detector of transformers beside it, nor the "
                "metadata or the head of one of Ultralytics.",
                "pass the model's folder or its original export, or " + ASK_FOR_TENSORS,
            )
        spec, is_named = task_output_in(choices.outputs), isinstance(choices.outputs, Mapping)
        assert isinstance(spec, Objects)
        task = self._settled(detector, next(iter(choices.outputs)) if is_named else NAME, spec)
        inputs = _as_images(choices.inputs, choices.keep, read_table(data), detector)
        own = replace(choices, inputs=inputs, outputs=list(detector.tensors))
        return Task.fit(task, bundle, graphs, data, own, runtime)

    def _settled(self, detector: Detector, column: str, spec: Objects) -> Self:
        labels = detector.labels if spec.labels is None else _given_labels(spec)
        if detector.labels and labels and len(labels) != len(detector.labels):
            raise _wrong_count(len(labels), len(detector.labels))
        threshold = detector.threshold if spec.threshold is None else _share(spec, "threshold")
        overlap = detector.overlap if spec.overlap is None else _share(spec, "overlap")

        def origin(given: Any, otherwise: str = "the source library's default") -> str:
            return otherwise if given is None else "Objects"

        classes = short(labels), origin(spec.labels, detector.labels_file)
        read = [
            ("detector's head", detector.head, detector.evidence),
            ("classes", *(classes if labels else ("their numbers", "no file has their names"))),
            ("threshold", str(threshold), origin(spec.threshold)),
            *[("overlap", str(overlap), origin(spec.overlap))] * (overlap is not None),
            *[("resize", "letterbox", detector.evidence)] * bool(detector.letterbox),
        ]
        return replace(
            self,
            read=[*self.read, *read],
            column=column,
            head=detector.head,
            labels=tuple(labels or ()),
            has_own_labels=bool(detector.labels),
            threshold=threshold,
            overlap=overlap,
        )

    def columns(self, outputs: list[OutputColumn], bindings: list[Binding]) -> list[OutputColumn]:
        """The engine collects and caches six numbers for each object, with a class for a label."""
        if sum(isinstance(each, ImageBinding) for each in bindings) != 1:
            raise SchemaError("Objects needs one column of images.", _AS_IMAGE)
        classes = self._class_count(outputs)
        if self.labels and classes not in (None, len(self.labels)):
            if self.has_own_labels:
                raise _other_tensors(outputs)
            raise _wrong_count(len(self.labels), classes)
        variant = repr((self.head, self.threshold, self.overlap))
        return [OutputColumn(self.column, TensorType(FLOAT32, (None,)), 0, variant=variant)]

    def _class_count(self, outputs: list[OutputColumn]) -> int | None:
        shapes = [getattr(each.type, "shape", None) for each in outputs if each.row_axis == 0]
        match shapes:
            case [(_, int(width)), (_, 4)] if self.head in decoding.SETS:
                return width - (self.head == "softmax")
            case [(int(height), _)] if self.head == decoding.ANCHORS and height > 4:
                return height - 4
            case [(_, 6)] if self.head == decoding.FINISHED:
                return None
        raise _other_tensors(outputs)

    def cell_types(self) -> dict[str, str]:
        return {self.column: "a list of objects"}

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        engine.finisher = self._finish

        def score(call: Call) -> list[Piece]:
            (found,) = engine.score(call)
            return [Column(self.column, self._as_objects(found.values))]

        return score

    def _finish(self, tensors: list[Array], rows: Array, feeds: Feeds) -> list[Any]:
        feeder = next(each for each in feeds.from_columns if isinstance(each, ImageFeeder))
        cells = []
        for position, row in enumerate(rows.tolist()):
            if (placement := feeder.placements.get(row)) is None:  # it could not be decoded
                cells.append(_NONE)
                continue
            own = [each[position] for each in tensors]
            if any(np.isnan(each).any() for each in own):
                raise ExecutionError(
                    "The detector gives NaN, so its objects are not known.",
                    "use its float32 weights, and check the scaling of the pixels.",
                )
            found = decoding.decode(self.head, own, placement, self.threshold, self.overlap)
            cells.append(np.column_stack(found).astype(np.float32).ravel())
        return [cells]

    def _as_objects(self, found: Any) -> Any:
        cells = found.combine_chunks()
        classes, *others = cells.flatten().to_numpy().reshape(-1, len(_FIELDS)).T
        codes = pa.array(classes.astype(np.int64))
        if self.labels and len(classes) and classes.max() >= len(self.labels):
            raise _wrong_count(len(self.labels), f"at least {int(classes.max()) + 1}")
        names = pa.array(self.labels, pa.large_string())
        labels = names.take(codes) if self.labels else codes.cast(pa.large_string())
        objects = pa.StructArray.from_arrays([labels, *map(pa.array, others)], _FIELDS)
        counts = cells.value_lengths().fill_null(0).to_numpy() // len(_FIELDS)
        offsets = np.concatenate([[0], np.cumsum(counts)])
        return pa.LargeListArray.from_arrays(offsets, objects, mask=cells.is_null())


def _as_images(inputs: Any, keep: Any, table: Table, detector: Detector) -> Any:
    """Make an ``Image`` of a bare column, or of the table's only one, with any letterbox."""

    def own(source: Any) -> Any:
        if detector.letterbox and isinstance(source, Image):
            return ultralytics.letterboxed(source, detector.letterbox)
        return source

    if isinstance(inputs, Mapping):
        return {name: own(source) for name, source in inputs.items()}
    if inputs is None:
        free = free_columns(table.names, keep)
        if len(free) != 1:
            raise SchemaError("It is unclear which column holds the pictures.", _AS_IMAGE)
        (inputs,) = free
    return own(inputs if isinstance(inputs, Source) else Image(inputs))


def _share(spec: Objects, option: str) -> float:
    value = getattr(spec, option)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise SchemaError(f"{spec!r} is not valid.", f"pass a number from 0 to 1 for {option}.")
    return float(value)


def _given_labels(spec: Objects) -> list[str]:
    given: Any = spec.labels
    is_list = hasattr(given, "__len__") and not isinstance(given, str | bytes | set | frozenset)
    labels = in_order(given) if isinstance(given, Mapping) else list(given) if is_list else []
    if not labels or not all(isinstance(each, str) for each in labels):
        raise SchemaError(f"{spec!r} is not valid.", "pass a list of the classes' names.")
    return [*map(str, labels)]


def _other_tensors(outputs: list[OutputColumn]) -> ModelError:
    found = " and ".join(str(each.type) for each in outputs)
    return ModelError(
        f"The detector gives {found} for a picture, which is not what its files say.",
        ASK_FOR_TENSORS,
    )


def _wrong_count(names: int, classes: int | str | None) -> SchemaError:
    return SchemaError(
        f"The number of the detector's classes is {classes}, but it has {counted(names, 'name')}.",
        "give labels a name for each class, in the model's order. To keep only some classes, "
        "filter the result.",
    )


TASK = Detect

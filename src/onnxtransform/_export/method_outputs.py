"""A model with an output for each of the source's methods, in full precision."""

import itertools

import onnx
from onnx import helper

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, DType
from onnxtransform._export.comparison import score_method
from onnxtransform._export.features import Feature, as_matrix, one_per_value
from onnxtransform._export.outputs import classifier_outputs, guarded, model_of
from onnxtransform._export.parts import step_at
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._model.builder import element_type

Matrix = tuple[str, DType]


class MethodOutputs:
    """The outputs stand in the order in which ``ExportRunner`` compares them with the source."""

    def __init__(self, step: PipelineStep, result: Result, methods: list[str]) -> None:
        self._step, self._result = step, result
        self.names: dict[str, list[str]] = {}
        """The outputs that lie side by side in each method's result."""
        self._own = "transform" if step.transforms else "predict"
        usual = score_method(step.estimator) if isinstance(result, Classes) else None
        found = {m: self._further(m) for m in methods if m not in (self._own, usual)}
        self.further = {method: each for method, each in found.items() if each}
        """The matrix of each further method that the converter gives."""

    def make_model(
        self, step: PipelineStep, result: Result, reserved: dict[str, str]
    ) -> onnx.ModelProto:
        add, ends, outputs = step.add, list[onnx.NodeProto](), list[onnx.ValueInfoProto]()
        self.names = {}

        def give(method: str, tensor: str, dtype: DType, guards: bool = True) -> None:
            name = add.fresh(method or "label")
            value = guarded(step, tensor, dtype) if guards else tensor
            ends.append(helper.make_node("Identity", [value], [name]))
            shape = ["N", None] if guards else None
            outputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
            self.names.setdefault(method, []).append(name)

        if isinstance(result, Classes):
            label, scores = classifier_outputs(step, result._replace(outputs=None))
            give("", label.field.tensor, label.dtype, guards=False)
            if method := score_method(step.estimator):
                give(method, scores.field.tensor, FLOAT64)
        else:
            for tensor, dtype in self._runs(result):
                give(self._own, tensor, dtype)
        for method in step.further:
            give(method, *self.further[method])
        if isinstance(result, Classes):
            width = len(step.result_types)
            give("predict", add.reshape(result.positions, [-1, width]), INT64)
            if result.margins and not result.probabilities:  # without the negated column
                self.names.pop("decision_function", None)
                give("decision_function", result.margins, FLOAT64)
        return model_of(step, ends, outputs)

    def _further(self, method: str) -> Matrix | None:
        step, result = self._step, self._result
        if features := step.export.offered.get((id(step_at(step.estimator, -1)), method)):
            return as_matrix(step.add, features, FLOAT64), FLOAT64
        if method == "decision_function" and isinstance(result, Classes) and result.margins:
            return result.margins, FLOAT64
        return None

    def _runs(self, features: list[Feature]) -> list[Matrix]:
        """An integer stays one, since a double cannot hold all of them."""
        step = self._step
        if features[0].field.place is None and not step.transforms:
            features = step.regress()
        features, types = one_per_value(step.add, features), step.result_types

        def dtype_for(place: int) -> DType:
            feature, own = features[place], types[place]
            is_whole = feature.dtype.kind in "iu" and not feature.marked
            return own if own == FLOAT32 else INT64 if is_whole and own.kind in "iu" else FLOAT64

        return [
            (as_matrix(step.add, [features[place] for place in places], dtype), dtype)
            for dtype, places in itertools.groupby(range(len(features)), dtype_for)
        ]

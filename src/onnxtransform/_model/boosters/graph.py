"""Make an ONNX model of a booster's file, with the outputs and the metadata of an export."""

import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import FLOAT32
from onnxtransform._model.additive import MARGIN, PREDICTION, Additive, write_additive
from onnxtransform._model.boosters import lightgbm, lightgbm_categories, xgboost_file
from onnxtransform._model.boosters.columns import BoosterColumns
from onnxtransform._model.boosters.formats import LIGHTGBM, XGBOOST, library_of
from onnxtransform._model.boosters.known_categories import categories_of_file
from onnxtransform._model.boosters.saved import Categories, Unreadable
from onnxtransform._model.boosters.xgboost import XGBoostModel, read_xgboost
from onnxtransform._model.builder import Builder
from onnxtransform._model.categories import write_categories
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.metadata import Metadata
from onnxtransform._model.runs import Runs
from onnxtransform._model.trees.writer import TreeWriter, Written

_OPSET, _IR_VERSION = 20, 9
_PARSING_FACTOR = 8
"""Parsing holds the file as bytes and as text, and its trees as arrays."""
_NODE_BYTES = 450
"""A node of a tree is in several arrays, in protobuf's message, and in that message's bytes."""
_FEATURE_BYTES, _CATEGORY_BYTES = 2000, 600


class _SavedBooster(NamedTuple):
    library: str
    model: lightgbm.LightGBMModel | XGBoostModel
    classifies: bool
    width: int
    names: list[str] | None
    categories: dict[int, Categories]


def booster_as_onnx(files: ModelFiles) -> bytes | None:
    """Give None if the main file is no booster's."""
    with _refusing(files):
        saved = _read(files)
        return _model_of(saved).SerializeToString() if saved else None


def opening_bytes(files: ModelFiles, room: int) -> int:
    """Estimate the memory that a booster's file takes to open, using no more than ``room``."""
    file = files.open(files.main)
    with _refusing(files):
        if (parsing := file.size * _PARSING_FACTOR if library_of(file) else 0) > room:
            return 2 * parsing
        if not (saved := _read(files)):
            return 0
    trees = saved.model.trees
    nodes = sum(tree.values.size + sum(map(len, tree.categories.values())) for tree in trees)
    categories = sum(len(each.values) for each in saved.categories.values())
    inputs = _FEATURE_BYTES * len(saved.names or ()) + _CATEGORY_BYTES * categories
    return max(parsing, _NODE_BYTES * nodes + inputs)


@contextlib.contextmanager
def _refusing(files: ModelFiles) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # a number that overflows is refused by name
            yield
    except Unreadable as error:
        raise ModelError(
            f"The model {files} cannot be read: {error.reason}.", error.hint + "."
        ) from None


def _read(files: ModelFiles) -> _SavedBooster | None:
    file = files.open(files.main)
    if not (library := library_of(file)):
        return None
    if library == XGBOOST:
        model = read_xgboost(file.read(0, file.size))
        model, classifies = xgboost_file.as_its_writer_predicts(model)
        names, categories = xgboost_file.feature_names(model), xgboost_file.named_categories(model)
        model = model.with_category_counts({p: len(c.values) for p, c in categories.items()})
        return _SavedBooster(XGBOOST, model, classifies, model.width, names, categories)
    try:
        with io.TextIOWrapper(io.BytesIO(file.read(0, file.size)), "utf-8-sig") as lines:
            parsed = lightgbm.read_lightgbm(lines.read())
    except UnicodeError as error:
        raise Unreadable(f"it is not UTF-8 ({error})") from None
    names = None if lightgbm.are_made_up(parsed.names) else parsed.names
    classifies = parsed.objective in lightgbm.CLASSIFYING
    categories = lightgbm_categories.named_categories(parsed)
    return _SavedBooster(LIGHTGBM, parsed, classifies, len(parsed.names), names, categories)


def _model_of(saved: _SavedBooster) -> onnx.ModelProto:
    proto = onnx.ModelProto(ir_version=_IR_VERSION, producer_name=saved.library)
    proto.graph.name = saved.model.objective
    add, model = Builder(proto.graph, _OPSET), saved.model
    columns = BoosterColumns(add, saved.width, saved.names, saved.categories)
    written: list[Written] = []
    writer = TreeWriter(add, columns.matrix_for, note=written.append)

    def output(wanted: str, value: str, kind: int, *cell: int) -> None:
        name = add.fresh(wanted)
        proto.graph.node.append(helper.make_node("Identity", [value], [name]))
        proto.graph.output.append(helper.make_tensor_value_info(name, kind, ["N", *cell]))

    classes = positions = kind = margins = None
    if saved.classifies:
        classes = [*range(max(model.targets, 2))]
        positions, probabilities, margins = model.classify(writer)
        kind = "independent" if model.objective == "multiclassova" else "exclusive"
        output("label", positions, onnx.TensorProto.INT64)
        scores = add.cast(probabilities, FLOAT32)
        output("probabilities", scores, onnx.TensorProto.FLOAT, len(classes))
    else:
        values = add.cast(model.regress(writer).predictions, FLOAT32)
        output("prediction", values, onnx.TensorProto.FLOAT, model.targets)
    for domain, version in {"": _OPSET, **add.domains}.items():
        proto.opset_import.add(domain=domain, version=version)
    Metadata(
        columns.markers,
        classes=classes,
        class_positions=positions,
        probabilities=kind,
        stored_zero="kept" if saved.library == XGBOOST else None,
        saved_by=saved.library,
        categorical=columns.categorical,
        margins=margins if saved.library == LIGHTGBM else None,
    ).write(proto)
    write_additive(_as_sum(saved, columns, *written), proto)
    inputs = [each.name for each in proto.graph.input]
    write_categories(categories_of_file(model, saved.categories, inputs), proto)
    return proto


def _as_sum(saved: _SavedBooster, columns: BoosterColumns, written: Written) -> Additive:
    """The matrix has all the features, and then further readings of some."""
    model, width, count = saved.model, saved.width, written.targets
    further = [
        feature % width for place, feature in sorted(written.reads.items()) if place >= width
    ]
    features, scale = Runs.counting(width), 1.0 if saved.classifies else model.margin_scale
    part = written.as_part(
        np.arange(count), np.full(count, scale), features + Runs.of(further), features
    )
    classes = None if not saved.classifies else (1,) if count == 1 else tuple(range(count))
    sums_to = MARGIN if saved.classifies or model.has_link else PREDICTION
    return Additive(sums_to, (0.0,) * count, classes, columns.cells, (part,))

"""Keep ONNX Runtime from merging two equalities of a tree that differ.

It merges two in a row on one feature if their true children look alike. It compares neither rules
for missing values, nor a leaf's targets, nor any weight but a leaf's first. A test that no value
passes, put between the two, keeps them apart.
"""

import contextlib
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtransform._core.types import Array
from onnxtransform._model import protos
from onnxtransform._model.ensembles import OPERATORS, read_ensemble, restore_tables
from onnxtransform._model.model import Model

_Tables = dict[str, Array]
_LESS, _EQUAL, _MEMBER = 1, 4, 6  # as TreeEnsemble numbers its modes
_ALIKE_IN_A_CHAIN = ("nodes_missing_value_tracks_true", "nodes_trueleafs", "nodes_truenodeids")


def separate_equalities(graph: onnx.GraphProto, model: Model) -> None:
    """Edit the ensembles of this graph in place."""
    for node in protos.all_nodes(graph.node):
        if node.op_type not in OPERATORS or not _may_be_misread(node, model):
            continue
        restore_tables([node], model)
        # ONNX Runtime says what is wrong with tables that are missing, short or out of range.
        with contextlib.suppress(LookupError):
            _separate(node)


def _separate(node: onnx.NodeProto) -> None:
    attributes = {each.name: each for each in node.attribute if each.name.startswith("nodes_")}
    tables = {name: table for name, each in attributes.items() if (table := _read(each)).size}
    separated = _in_tables if node.op_type == "TreeEnsemble" else _in_lists
    for name, table in separated(tables).items():
        is_tensor = attributes[name].type == onnx.AttributeProto.TENSOR
        value = numpy_helper.from_array(table) if is_tensor else table.tolist()
        attributes[name].CopyFrom(helper.make_attribute(name, value))


def _may_be_misread(node: onnx.NodeProto, model: Model) -> bool:
    """The trees of an irregular ensemble may not have been read."""
    ensemble = read_ensemble(node, model)
    return ensemble.has_misread_equalities or not ensemble.is_regular


def _read(attribute: onnx.AttributeProto) -> Array:
    value = helper.get_attribute_value(attribute)
    return np.ravel(numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)


def _in_lists(tables: _Tables) -> _Tables:
    """The nodes of a tree must stay together, so each new one comes right after its parent."""
    trees, ids, noes = (tables[f"nodes_{name}ids"] for name in ("tree", "node", "falsenode"))
    equalities = np.flatnonzero(tables["nodes_modes"] == b"BRANCH_EQ").tolist()
    places = {(trees[each], ids[each]): each for each in equalities}
    pairs = [(each, places.get((trees[each], noes[each]))) for each in equalities]
    if not (firsts := _differing(tables, pairs)):
        return {}
    tables = {name: np.insert(table, firsts, table[firsts]) for name, table in tables.items()}
    added = np.add(firsts, range(1, len(firsts) + 1))
    new_ids = ids.max() + 1 + np.arange(len(firsts))
    tables["nodes_nodeids"][added] = tables["nodes_falsenodeids"][added - 1] = new_ids
    tables["nodes_modes"][added] = b"BRANCH_LT"
    for name in tables.keys() & {"nodes_values", "nodes_values_as_tensor"}:
        tables[name][added] = -np.inf
    return tables


def _in_tables(tables: _Tables) -> _Tables:
    """The new nodes go last. ONNX Runtime refuses a shared branch, so each leads to a leaf."""
    is_equality = np.isin(tables["nodes_modes"], (_EQUAL, _MEMBER))
    noes = tables["nodes_falsenodeids"]
    parents = np.flatnonzero(is_equality & (tables["nodes_falseleafs"] == 0)).tolist()
    pairs = [(each, noes[each] if is_equality[noes[each]] else None) for each in parents]
    if not (firsts := _differing(tables, pairs)):
        return {}
    tables = {name: np.append(table, table[firsts]) for name, table in tables.items()}
    added = len(noes) + np.arange(len(firsts))
    tables["nodes_falsenodeids"][firsts] = added
    for name, value in {
        "modes": _LESS,
        "splits": -np.inf,
        "trueleafs": 1,
        "truenodeids": 0,
    }.items():
        tables[f"nodes_{name}"][added] = value
    return tables


def _differing(tables: _Tables, pairs: Iterable[tuple[int, int | None]]) -> list[int]:
    """The first node of each pair that tests one feature, and is no part of a plain chain."""
    features = tables["nodes_featureids"]
    compared = [tables[name] for name in _ALIKE_IN_A_CHAIN if name in tables]
    return [
        first
        for first, second in pairs
        if second is not None
        and features[first] == features[second]
        and any(table[first] != table[second] for table in compared)
    ]

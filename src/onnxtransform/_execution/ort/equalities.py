"""Keep ONNX Runtime from losing a tree's rule for missing values.

It merges two equalities in a row on one feature if their true children are alike, and then heeds
only the first one's rule. A test that no value passes, put between the two, keeps them apart.
"""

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
_MISSING = "nodes_missing_value_tracks_true"


def separate_equalities(graph: onnx.GraphProto, model: Model) -> None:
    """Edit the ensembles of this graph in place."""
    for node in protos.all_nodes(graph.node):
        if node.op_type not in OPERATORS or not _may_disagree(node, model):
            continue
        restore_tables([node], model)
        attributes = {each.name: each for each in node.attribute if each.name.startswith("nodes_")}
        tables = {name: _read(each) for name, each in attributes.items()}
        tables = {name: table for name, table in tables.items() if table.size}
        if _MISSING not in tables or len({table.shape for table in tables.values()}) != 1:
            continue  # no missing value passes a test, or ONNX Runtime refuses the tables
        separated = _in_tables if node.op_type == "TreeEnsemble" else _in_lists
        for name, table in separated(tables).items():
            is_tensor = attributes[name].type == onnx.AttributeProto.TENSOR
            value = numpy_helper.from_array(table) if is_tensor else table.tolist()
            attributes[name].CopyFrom(helper.make_attribute(name, value))


def _may_disagree(node: onnx.NodeProto, model: Model) -> bool:
    """Such equalities make an ensemble irregular. Sets do not, but they are read as equalities."""
    ensemble = read_ensemble(node, model)
    has_sets = node.op_type == "TreeEnsemble"
    return not ensemble.is_regular or (has_sets and ensemble.sends_missing_to_yes)


def _read(attribute: onnx.AttributeProto) -> Array:
    value = helper.get_attribute_value(attribute)
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)


def _in_lists(tables: _Tables) -> _Tables:
    """The nodes of a tree must stay together, so each new one comes right after its parent."""
    trees, ids, noes = (tables[f"nodes_{name}ids"] for name in ("tree", "node", "falsenode"))
    equalities = np.flatnonzero(tables["nodes_modes"] == b"BRANCH_EQ")
    places = {(trees[each], ids[each]): each for each in equalities}
    pairs = [(each, places.get((trees[each], noes[each]))) for each in equalities]
    if not (firsts := _disagreeing(tables, pairs)):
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
    parents = np.flatnonzero(is_equality & (tables["nodes_falseleafs"] == 0))
    pairs = [(each, noes[each] if is_equality[noes[each]] else None) for each in parents]
    if not (firsts := _disagreeing(tables, pairs)):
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


def _disagreeing(tables: _Tables, pairs: Iterable[tuple[int, int | None]]) -> list[int]:
    """The first node of each pair in which a missing value passes only the second test."""
    features, passes = tables["nodes_featureids"], tables[_MISSING] == 1
    return [
        first
        for first, second in pairs
        if second is not None
        and features[first] == features[second]
        and passes[second] > passes[first]
    ]

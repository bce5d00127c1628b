"""Tree ensembles, whose tables are read natively and, if they are large, stay in the model's file.

Parsed by protobuf, a forest takes several times its size in the file. So a large one is a stub: a
node whose tables are empty, and whose doc_string says where the whole node is.
"""

import re
from collections.abc import Iterable

import onnx
from google.protobuf.message import DecodeError

from onnxtransform import _native
from onnxtransform._core.errors import ModelError
from onnxtransform._model import protos
from onnxtransform._model.model import Model
from onnxtransform._model.validation import invalid_graph

OPERATORS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_STUB = re.compile(r"\0(\d{1,18}) (\d{1,18})")


def stored_range(node: onnx.NodeProto) -> tuple[int, int] | None:
    """The offset and the length of a stub's whole node."""
    text = node.doc_string if node.op_type in OPERATORS else None
    found = _STUB.fullmatch(text) if isinstance(text, str) else None
    return (int(found[1]), int(found[2])) if found else None


def node_bytes(node: onnx.NodeProto) -> int:
    """The size of any node as it is stored."""
    stored = stored_range(node)
    return stored[1] if stored else node.ByteSize()


def restore_tables(nodes: Iterable[onnx.NodeProto], model: Model) -> None:
    """Fill the stubs among these nodes, before they are run by ONNX Runtime or written out."""
    for node in nodes:
        if stored := stored_range(node):
            try:
                whole = onnx.NodeProto.FromString(model.graph_file.read(*stored))
            except DecodeError:
                raise malformed(node, "it is not in protobuf format") from None
            # A rewrite may have changed the other attributes.
            own = {
                each.name: each for each in node.attribute if not _native.is_tree_table(each.name)
            }
            protos.replace_all(node.attribute, [own.get(a.name, a) for a in whole.attribute])
            node.ClearField("doc_string")


def read_ensemble(node: onnx.NodeProto, model: Model) -> _native.Ensemble:
    """Raises ModelError if its trees are malformed."""
    try:
        if (stored := stored_range(node)) is None:
            file = _native.File.of_bytes(node.SerializeToString())
            return _native.Ensemble(file, 0, file.size)
        if stored not in model.ensembles:
            model.ensembles[stored] = _native.Ensemble(model.graph_file, *stored)
        return model.ensembles[stored]
    except ModelError:
        raise
    except ValueError as error:
        raise malformed(node, str(error)) from None


def malformed(node: onnx.NodeProto, problem: str) -> ModelError:
    return invalid_graph(f"in its {protos.describe_node(node)}, {problem}")

"""Targets for the readers of saved boosters. Their seeds are written out, and need no library."""

import contextlib
import json
import struct
from pathlib import Path
from random import Random

import numpy as np
import onnxruntime
from onnx import helper

from fuzz.mutations import EDGES, WORDS, change_bytes, change_text
from onnxtransform import ModelError, describe
from onnxtransform._model.boosters import ubjson as reader
from onnxtransform._model.boosters.graph import booster_as_onnx
from onnxtransform._model.boosters.saved import Unreadable
from onnxtransform._source.locating import locate

LIGHTGBM_TREE = """
num_leaves=4
num_cat=2
split_feature=0 1 2
threshold=0.5 0 1
decision_type=6 1 9
left_child=1 -1 -3
right_child=2 -2 -4
leaf_value=0.5 -1 2 0.25
cat_boundaries=0 1 3
cat_threshold=5 2 1
is_linear=0
"""
LIGHTGBM = f"""tree
version=v4
num_class=2
num_tree_per_iteration=2
max_feature_idx=2
objective=multiclassova num_class:2 sigmoid:1
feature_names=age city shop
feature_infos=[0:9.5] -1:0:2:1 -1:1:32
tree_sizes=1 1

Tree=0{LIGHTGBM_TREE}
Tree=1{LIGHTGBM_TREE}
end of trees

parameters:
[categorical_feature: 1,2]

end of parameters

pandas_categorical:[["a", "b", "c"]]
"""
XGBOOST_TREE = {
    "categories": [0, 1, 2],
    "categories_nodes": [0, 1],
    "categories_segments": [0, 1],
    "categories_sizes": [1, 2],
    "default_left": [0, 1, 0, 0, 0, 0, 0],
    "left_children": [1, 3, 5, -1, -1, -1, -1],
    "right_children": [2, 4, 6, 0, 1, 2, 3],
    "split_conditions": [0.0, 0.0, 0.5, 1.0, -1.0, 2.0, 0.25],
    "split_indices": [1, 2, 0, 0, 0, 0, 0],
    "split_type": [1, 1, 0, 0, 0, 0, 0],
    "leaf_weights": [0.5, 1.0] * 4,
}
XGBOOST_MODEL = {
    "cats": {
        "enc": [
            {"offsets": [], "values": []},
            {"offsets": [0, 1, 3], "values": [97, 98, 99]},
            {"type": 15, "values": [10, 20, 30]},
        ]
    },
    "gbtree_model_param": {"num_trees": "2"},
    "iteration_indptr": [0, 1, 2],
    "tree_info": [0, 1],
    "trees": [
        {**XGBOOST_TREE, "id": n, "tree_param": {"num_nodes": "7", "size_leaf_vector": size}}
        for n, size in enumerate("21")
    ],
}
XGBOOST = {
    "learner": {
        "attributes": {"best_iteration": "1", "scikit_learn": '{"_estimator_type": "classifier"}'},
        "feature_names": ["age", "city", "shop"],
        "gradient_booster": {
            "name": "dart",
            "gbtree": {"model": XGBOOST_MODEL},
            "weight_drop": [1.0, 0.5],
        },
        "learner_model_param": {"base_score": "[0.5,1]", "num_class": "2", "num_feature": "3"},
        "objective": {"name": "multi:softprob"},
    },
    "version": [3, 2, 0],
}
VALUES = [*EDGES, *WORDS, None, True, 0.5, 1e300, float("nan"), [], {}, [[1]], "\ud800", 10**400]


def lightgbm(random: Random, folder: Path) -> bool:
    data = change_text(random, LIGHTGBM).encode()
    return _is_accepted(change_bytes(random, data) if random.random() < 0.2 else data)


def xgboost(random: Random, folder: Path) -> bool:
    document = json.loads(json.dumps(XGBOOST))
    for _ in range(random.choice([0, 1, 1, 1, 2])):
        _change_entry(random, document)
    data = json.dumps(document).encode()
    if random.random() < 0.5:
        with contextlib.suppress(OverflowError, UnicodeError, struct.error):
            data = _as_ubjson(random, document)
    return _is_accepted(change_bytes(random, data) if random.random() < 0.2 else data)


def ubjson(random: Random, folder: Path) -> bool:
    """A document is read back as it was written, and a damaged one is read or refused."""
    data = _as_ubjson(random, XGBOOST)
    assert json.dumps(reader.loads(data), default=np.ndarray.tolist) == json.dumps(XGBOOST)
    try:
        reader.loads(change_bytes(random, data))
    except Unreadable:
        return False
    return True


def _is_accepted(data: bytes) -> bool:
    """A file is refused with our error, or becomes a model that ONNX Runtime loads and runs."""
    try:
        repr(describe(data))
    except ModelError:
        return False
    if model := booster_as_onnx(locate(data)):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session, feeds = onnxruntime.InferenceSession(model, options), {}
        missing = json.loads(session.get_modelmeta().custom_metadata_map["onnxtransform"])[
            "missing"
        ]
        for each in session.get_inputs():
            kind = helper.TensorProto.DataType.Value(each.type[len("tensor(") : -1].upper())
            null = missing[each.name]["null"] if each.name in missing else np.nan
            feeds[each.name] = np.full(
                (1, each.shape[1]), null, helper.tensor_dtype_to_np_dtype(kind)
            )
        assert all(len(output) == 1 for output in session.run(None, feeds))
    return True


def _change_entry(random: Random, document: dict) -> None:
    containers = [document]
    for each in containers:
        values = each.values() if isinstance(each, dict) else each
        containers += [value for value in values if isinstance(value, dict | list) and value]
    container = random.choice(containers)
    key = random.choice([*container] if isinstance(container, dict) else range(len(container)))
    if random.random() < 0.2:
        del container[key]
    else:
        container[key] = json.loads(json.dumps(random.choice(random.choice([VALUES, containers]))))


def _as_ubjson(random: Random, value: object) -> bytes:
    """Containers take each of their forms at random."""

    def count(number: int) -> bytes:
        return b"U" + bytes([number]) if number < 256 and random.random() < 0.5 else whole(number)

    def whole(number: int) -> bytes:
        return b"L" + struct.pack(">q", number)

    def text(string: str) -> bytes:
        return count(len(string.encode())) + string.encode()

    def container(start: bytes, parts: list[bytes], end: bytes) -> bytes:
        if random.random() < 0.5:
            return start + b"#" + count(len(parts)) + b"".join(parts)
        return start + b"".join(parts) + end

    def written(each: object) -> bytes:
        match each:
            case dict():
                return container(b"{", [text(k) + written(v) for k, v in each.items()], b"}")
            case list() if {*map(type, each)} in ({int}, {float}) and random.random() < 0.7:
                parts = [written(number) for number in each]
                numbers = b"".join(part[1:] for part in parts)
                return b"[$" + parts[0][:1] + b"#" + count(len(each)) + numbers
            case list():
                return container(b"[", [*map(written, each)], b"]")
            case str():
                return b"S" + text(each)
            case None | True | False:
                return {None: b"Z", True: b"T", False: b"F"}[each]
        return whole(each) if isinstance(each, int) else b"D" + struct.pack(">d", each)

    return written(value)

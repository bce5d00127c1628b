"""Read, compile and score damaged tree ensembles. What is accepted must score alike in every way."""

from pathlib import Path
from random import Random

import numpy as np
import onnx

from fuzz.mutations import change_bytes, change_message
from onnxtransform import _native
from tests import forests

COLUMNS, ROWS = 4, 270


def random_node(
    random: Random, dtype: type, sharing: float = 1
) -> tuple[onnx.NodeProto, np.ndarray]:
    numpy = np.random.default_rng(random.getrandbits(32))
    values = forests.awkward_values(dtype)
    values = np.concatenate([values, np.arange(random.choice([0, 9, 700]), dtype=dtype)])
    grower = forests.Grower(numpy, values, lambda: [(random.randrange(3), random.random() - 0.5)])
    grower.most_members = random.choice([1, 3, 40])
    shapes = [(grower.tree, [2, 5, 30, 30, 290]), (grower.symmetric, [1, 4]), (grower.shared, [3])]
    picked = random.choices(shapes, [1, 1, sharing], k=random.choice([1, 3, 8]))
    trees = [grow(random.choice(sizes)) for grow, sizes in picked]
    if random.random() < 0.5:
        name, attributes = "TreeEnsemble", forests.table_attributes(trees, dtype)
    else:
        name, attributes = "TreeEnsembleRegressor", forests.list_attributes(trees, "target", dtype)
    return forests.ensemble_model(name, attributes, dtype).graph.node[0], grower.rows(ROWS)


def damaged(random: Random, node: onnx.NodeProto) -> bytes:
    for _ in range(random.choice([0, 1, 1, 3])):
        if random.random() < 0.4:
            change_message(random, node)
        elif lists := [each.ints for each in node.attribute if each.ints]:
            values = random.choice(lists)
            values[random.randrange(len(values))] = random.choice(values) + random.choice([0, 0, 1])
    data = node.SerializeToString()
    return change_bytes(random, data) if random.random() < 0.2 else data


def trees(random: Random, folder: Path) -> bool:
    dtype = random.choice([np.float32, np.float64])
    node, x = random_node(random, dtype)
    file = _native.File.of_bytes(damaged(random, node))
    columns = _native.Features([(0, column, [], []) for column in range(COLUMNS)])
    sources = [
        (c, random.choice([np.nan] * 3 + [1]), random.choice(x[:, 0]), 0) for c in range(COLUMNS)
    ]
    combine = random.choice(["sum", "sum", "least", "largest"])

    def totals(kernels: str, cut: int, rows: int) -> np.ndarray:
        found = np.full((3, rows), -0.0 if combine == "sum" else -np.inf, dtype)
        for first, stop in ((0, cut), (cut, ensemble.trees)):
            how = dtype == np.float64, columns, np.array(sources, float), 3, combine, kernels
            _native.Forest(ensemble, first, stop, *how).add_votes([x[:rows].copy()], found, None)
        return found

    try:
        ensemble = _native.Ensemble(file, 0, file.size)
        expected = totals("baseline", 0, ROWS)
    except (ValueError, IndexError):
        return False
    for kernels in _native.kernel_sets():
        rows = random.choice([1, 3, 17, ROWS])
        found = totals(kernels, random.randint(0, ensemble.trees), rows)
        assert np.array_equal(found, expected[:, :rows], equal_nan=True)
    return True


def stubs(random: Random, folder: Path) -> bool:
    """The walker, on an ensemble large enough to be left in the file."""
    node = random_node(random, np.float32)[0]
    node.attribute.append(onnx.helper.make_attribute("nodes_hitrates", [1.0] * 14_000))
    data = onnx.ModelProto(graph=onnx.GraphProto(node=[node])).SerializeToString()
    file = _native.File.of_bytes(change_bytes(random, data))
    try:
        return len(_native.without_weights(file, 1024, 10, 10, 10)) < file.size
    except (ValueError, _native.LimitPassed):
        return False

"""Explain damaged tree ensembles with wrong arguments. What is accepted must agree in every way."""

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx

from fuzz.trees import COLUMNS, ROWS, damaged, random_node
from onnxtransform import _native
from tests.tree_games import contributions as explained

COVERS = [0, 0, 1, 1, 2, 50, 1e-45, 3e38]
WRONG_COVERS = [-1, np.nan, np.inf, 1e308]


def with_covers(random: Random, node: onnx.NodeProto) -> onnx.NodeProto:
    nodes = sum(len(each.ints) for each in node.attribute if each.name == "nodes_nodeids")
    covers = random.choices(COVERS, k=nodes + (random.random() < 0.05))
    if covers:
        node.attribute.append(onnx.helper.make_attribute("nodes_hitrates", [*map(float, covers)]))
    return node


def arguments(random: Random, x: np.ndarray) -> dict:
    def indices(count: int, stop: int, least: int = 0) -> list[int]:
        found = [random.randrange(least, stop) for _ in range(count + (random.random() < 0.02))]
        return found if random.random() > 0.03 else [*found[1:], random.choice([stop, -2, 2**31])]

    sources = [
        (column, random.choice([np.nan] * 3 + [1]), random.choice(x[:, 0]), 0)
        for column in indices(COLUMNS, COLUMNS)
    ]
    return {
        "columns": _native.Features([(0, column, [], []) for column in range(COLUMNS)]),
        "sources": np.array(sources, float),
        "players": indices(COLUMNS, COLUMNS),
        "places": indices(COLUMNS, COLUMNS),
        "width": COLUMNS,
        "classes": indices(3, random.choice([1, 3, 40]), -1),
        "scales": random.choices([1, -0.5, 0, 1e-320, 1e308, np.nan], [40, 9, 1, 1, 1, 0.2], k=3),
    }


def covers_for(random: Random, game: _native.TreeGame, x: np.ndarray) -> np.ndarray | None:
    if game.has_covers and random.random() < 0.5:
        return None
    covers, rows = np.zeros(game.nodes), random.choice([0, 1, 5, ROWS])
    kernels = random.choice(_native.kernel_sets())
    _native.CoverCounter(game, 0, game.parts, kernels).add([x[:rows]], rows, covers)
    assert covers.max(initial=0) <= rows
    if random.random() < 0.1:
        covers[random.randrange(len(covers))] = random.choice(WRONG_COVERS)
    return covers


def check_sums(values: np.ndarray, ensemble: Any, x: np.ndarray, classes: Any, given: dict) -> None:
    """A row's values add up to what the trees give it, for leaves and scales of at most 1."""
    if len(given["classes"]) != 3 or max(map(abs, given["scales"])) > 1:
        return
    votes = np.zeros((3, ROWS), x.dtype)
    how = x.dtype == np.float64, given["columns"], given["sources"], 3, "sum"
    _native.Forest(ensemble, 0, ensemble.trees, *how).add_votes([x], votes, None)
    weights = (classes[:, None] == given["classes"]) * given["scales"]
    assert np.allclose(values.sum(axis=1), (weights * votes.T).sum(axis=1), rtol=0, atol=1e-5)


def contributions(random: Random, folder: Path) -> bool:
    dtype = random.choice([np.float32, np.float64])
    node, x = random_node(random, dtype, sharing=0.04)  # which is refused
    whole = with_covers(random, node).SerializeToString()
    data = damaged(random, node)
    file = _native.File.of_bytes(data)
    given = arguments(random, x)
    choices = random.choice([given["classes"], [0], [0, 1, 2, 2**40]])
    classes = np.array(random.choices([max(each, 0) for each in choices], k=ROWS))
    kernels = random.choice(_native.kernel_sets())
    try:
        ensemble = _native.Ensemble(file, 0, file.size)
        game = _native.TreeGame(ensemble, dtype == np.float64, **given)
        covers = covers_for(random, game, x)
        expected = explained(game, x, classes, covers, kernels)
    except (ValueError, TypeError):
        return False
    if data == whole:
        check_sums(expected, ensemble, x, classes, given)
    pool = random.choice([None, _native.ThreadPool(2)])
    rows = slice(random.randrange(ROWS), None, random.choice([1, -1, 7, 90]))
    cuts = [random.randint(0, game.parts)]
    found = explained(game, x[rows], classes[rows].copy(), covers, kernels, cuts=cuts, pool=pool)
    assert np.array_equal(found, expected[rows], equal_nan=True)
    return True

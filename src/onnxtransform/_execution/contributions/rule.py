"""Lower one of our own nodes. This never declines, since ONNX Runtime could not run the node.

Where the rules for trees are in use, the step reads the table's columns as ``Trees`` does.
Otherwise the view understands no node, and ONNX Runtime computes the model's features.
"""

from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.contributions.linear import FeatureCopy, LinearContributions
from onnxtransform._execution.contributions.trees import CoverCounts, TreeContributions
from onnxtransform._execution.rules.rule import GraphView
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.ensemble_rule import feature_sources, tested_features
from onnxtransform._execution.trees.feature_matrix import features_of, may_hold_categories
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.classifiers import target_count
from onnxtransform._graph.node import Node
from onnxtransform._graph.shares import (
    CoverCount,
    Game,
    LinearShare,
    MatrixCopy,
    OwnNode,
    TreeShare,
    not_additive,
)
from onnxtransform._model.ensembles import read_ensemble

_MOST_TRACED_NUMBERS = 4096  # to describe each of more columns takes longer than it saves


def own_step(node: Node, own: OwnNode, view: GraphView) -> NativeStep[Any]:
    if isinstance(own, MatrixCopy):
        return FeatureCopy(node, (own.matrix, *own.guards), node.outputs)
    if isinstance(own, LinearShare):
        return LinearContributions(node=node, share=own, features=_linear_features(own, view))
    if isinstance(own, CoverCount):
        features, game = _native_game(own.game, view, None)
        return CoverCounts(node=node, count=own, features=features, game=game)
    features, game = _native_game(own.game, view, own)
    if own.covers is None and not game.has_covers:
        raise not_additive("its trees lack the covers that its metadata promises")
    if own.covers is not None and len(own.covers) != game.nodes:
        raise ModelError("The background was counted for other trees.", "call fit again.")
    return TreeContributions(node=node, share=own, features=features, game=game)


def _linear_features(share: LinearShare, view: GraphView) -> Features | None:
    name, width = share.matrix, len(share.columns)
    worth_it = width <= _MOST_TRACED_NUMBERS or may_hold_categories(name, view)
    found = features_of(name, view) if worth_it and view.producer(name) else None
    return found if found and found.shape == (width,) and found.inputs != (name,) else None


def _native_game(
    game: Game, view: GraphView, share: TreeShare | None
) -> tuple[Features, _native.TreeGame]:
    """Without a ``share``, the game is only good for counting covers."""
    node = view.graph.producers[game.tensor]
    ensemble = read_ensemble(node.proto, view.graph.model)
    features = tested_features(node, view, ensemble.features) if ensemble.is_regular else None
    if features is None or (
        ensemble.has_double_tensor if features.dtype == FLOAT32 else ensemble.has_float_tensor
    ):
        raise not_additive(f"its {node} has trees or types of an unusual form")
    columns, sources = feature_sources(features, ensemble.features)
    places, targets = np.zeros_like(game.columns), target_count(node)
    width, scores, scales = 1, [0] * targets, [1.0] * targets
    if share:
        # A player of several columns gets a further one of its own, from which the step spreads it.
        places, width = game.columns.copy(), share.width + len(game.shared)
        places[places < 0] = range(share.width, width)
        scores, scales = share.scores.tolist(), share.scales.tolist()
    try:
        return features, _native.TreeGame(
            ensemble,
            features.dtype != FLOAT32,
            _native.Features(columns),
            sources,
            game.players[: len(sources)].tolist(),
            places.tolist(),
            width,
            scores,
            scales,
        )
    except ModelError:
        raise
    except ValueError as error:
        raise not_additive(f"in its {node}, {error}") from None

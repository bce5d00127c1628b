"""Audit a table through the links of an accelerated estimator.

Only a graph can say which values it has no category for. So the count for a column that a step in
Python reads is not known, and is never given as 0.
"""

from typing import Any

import numpy as np

from onnxtransform._core.types import STRING
from onnxtransform._estimators.acceleration.links import GraphLink, Link, PythonLink, run
from onnxtransform._estimators.acceleration.turns import Turns
from onnxtransform._scorer.audit.auditor import Tallies
from onnxtransform._scorer.audit.tables import audit, unjudged
from onnxtransform._tables import read_table
from onnxtransform._tables.branches import JoinedTable, require_columns


def tallies_of(links: list[Link], X: Any, turns: Turns) -> Tallies:
    """Behind steps in Python, the first graph's columns follow those of X, under other names."""
    place = next((n for n, link in enumerate(links) if isinstance(link, GraphLink)), len(links))
    front, rest = links[:place], links[place:]
    if rest and not front:
        return _of_graph(rest, X, turns)
    found = unjudged(X, read_table(X).names)
    if rest:
        last = front[-1]
        assert isinstance(last, PythonLink)
        step = type(last.estimator).__name__.lower()
        for column, tally in _of_graph(rest, run(front, X, turns), turns).items():
            name = f"{column if isinstance(column, str) else f'x{column}'} (after {step})"
            found.setdefault(name, tally)
    return found


def _of_graph(links: list[Link], X: Any, turns: Turns) -> Tallies:
    link, *later = links
    assert isinstance(link, GraphLink)
    if link.columns is not None:
        require_columns(X, link.columns, link.what)
    turns.take_all(link.scorer)
    found = _beside_branches(link, X, turns) if link.branches else audit(link.scorer, X)
    if later:  # a number may leave the graph as it came, and be a category further on
        schema, types = link.scorer._schema, link.scorer._engine().prepared.input_types
        texts = (b for b in schema.bindings if getattr(types[b.input], "dtype", None) == STRING)
        for column in found.keys() - {column for each in texts for column in each.columns}:
            if found[column].unknown == 0:
                found[column].give_up()
    return found


def _beside_branches(link: GraphLink, X: Any, turns: Turns) -> Tallies:
    """Zeros stand in for the branches' results, so that no value can make a branch fail."""
    table = read_table(X)
    fed = [*link.scorer.inputs.values()][-len(link.branches) :]
    zeros = [np.broadcast_to(0.0, (table.rows, len(columns))) for columns in fed]
    found = audit(link.scorer, JoinedTable(X, zeros))
    for branch in link.branches:
        positions, names, _ = branch.selection
        own = names if names and table.named else [table.names[each] for each in positions]
        counted = unjudged(X, own)
        if branch.links and isinstance(branch.links[0], GraphLink) and names:
            counted |= _of_graph(branch.links, branch.selection.of(X), turns)
        for column, tally in counted.items():
            # The graph may look the column up too, and two counts of one column do not add up.
            if tally.unknown is not None and column in found and found[column].unknown:
                tally = found[column] if not tally.unknown else unjudged(X, [column])[column]
            found[column] = tally
    return {column: found[column] for column in table.names if column in found}

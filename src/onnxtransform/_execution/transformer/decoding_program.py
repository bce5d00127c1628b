"""A decoder's graph as it was read for generation, with its masks and positions proven plain."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.matrices import Matrix
from onnxtransform._execution.transformer.step import Layers

NEW_TOKENS, SOURCE = 1, 2
"""The levels of a decoding program: the tokens of a pass, and those that the encoder gave."""


class DecodingProgram(NamedTuple):
    """What a pass computes for its new tokens. The caches are no part of it.

    An attention whose keys are on ``NEW_TOKENS`` also sees those of all earlier passes, within its
    window. Its ``array``, if it has one, names a bias in ``by_distance``. An attention whose keys
    are on ``SOURCE`` sees them all. These keys and values are entries, named as the encoder's
    results. Each other entry is named in ``by_token`` or in ``by_position``.
    """

    logits: Matrix
    by_token: Mapping[str, Callable[[Array], Array]]
    """Each gives ``[tokens, width]`` for a vector of token ids, a row from its own id alone."""
    by_position: Mapping[str, Callable[[int, int], Array]]
    """Each gives ``[stop - start, width]`` for the positions from ``start`` up to ``stop``."""
    by_distance: Mapping[str, Callable[[int], Array]]
    """Each gives ``[heads, count]``: what the score of a key 0 to ``count - 1`` back is given."""
    positions: int | None = None
    """The most tokens in a sequence, if the graph has a table for them."""
    encoder: Layers | None = None
    """It takes the encoder's inputs, and is given each row as a batch of its own, unpadded."""
    constant_bytes: int = 0
    """The functions above hold this much."""
    pair_bytes: int = 0
    """A function in ``by_distance`` briefly takes this much, times the square of its count."""

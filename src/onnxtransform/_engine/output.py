"""A tensor to return, and what is done to it first."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from onnxtransform._core.public import public
from onnxtransform._core.spec import Spec


@public
@dataclass(frozen=True, repr=False)
class Output(Spec):
    """A tensor to return, with options.

    Parameters
    ----------
    tensor : str
        A graph output, or any tensor inside the graph.
    pool : {"mean", "max", "first", "last", "log_likelihood"}, optional
        Reduces the tensor over a row's real tokens, or over its pixels. "log_likelihood" is for a
        decoder's logits, and gives the mean log-probability of the row's own next tokens.
    take : list, optional
        After ``pool``, keeps these positions of the last axis. They are integers or, with a
        :class:`Text`, words that are single tokens.
    apply : {"softmax", "log_softmax", "sigmoid", "argmax", "normalize"}, optional
        Runs after those two, along the last axis. "normalize" scales to unit length.
    shape : tuple, optional
        One row's shape, after all three. The tensor is reshaped to it.
    row_axis : int or None, default=0
        The axis that runs over rows. With ``None`` the whole tensor is one row's cell.
    """

    tensor: str
    _: KW_ONLY
    pool: str | None = None
    apply: str | None = None
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
    take: Sequence[int | str] | None = None

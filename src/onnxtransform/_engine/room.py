"""Check that feeding alone fits the memory limit, before any part of the model is loaded."""

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._execution.executor import LEAST_OWN_BYTES
from onnxtransform._execution.settings import Settings

_COUNTED_FROM = 1024


class NoRoom(Exception):
    """Feeding alone would break the limit. A plan can then tell which limit will do."""

    def __init__(self, reserve: Reserve) -> None:
        self.reserve = reserve


def check_room(settings: Settings, reserve: Reserve) -> None:
    if not has_room(settings, reserve.nbytes):
        raise NoRoom(reserve)


def has_room(settings: Settings, nbytes: int) -> bool:
    return (
        not (nbytes and settings.limit_given) or LEAST_OWN_BYTES + nbytes <= settings.memory_limit
    )


def category_reserve(count: int, each_bytes: int) -> Reserve:
    """A few categories fit in what every plan sets aside."""
    if count < _COUNTED_FROM:
        return Reserve()
    nbytes = count * each_bytes
    return Reserve(nbytes, f" The {count:,} categories take {format_bytes(nbytes)}.")

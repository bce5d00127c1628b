"""Refuse a model whose graph alone would break the memory limit, before it is parsed."""

from onnxtransform._core.byte_sizes import MIB, as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._executor.settings import Settings
from onnxtransform._model.attribute_sizes import table_bytes
from onnxtransform._model.files import ModelFiles

# Tables are copied out of the file, parsed, and parsed again to infer their nodes' shapes.
_OPENING_BYTES, _OPENING_FACTOR = 20 * MIB, 6
# Unparsed, they are taken for the shortest keys, which cost a session the most for their size.
_RUNNING_BYTES, _RUNNING_FACTOR = 64 * MIB, 56


def check_opening(settings: Settings, files: ModelFiles) -> None:
    most = (settings.memory_limit - _OPENING_BYTES) / _OPENING_FACTOR
    most, file = max(most, MIB), files.open(files.main)
    if not settings.limit_given or file.size <= most:
        return
    with files.in_use():
        nbytes, operator = table_bytes(file)
    if nbytes > most:
        raise MemoryLimitError(
            f"The model has {format_bytes(nbytes)} of tables in its nodes, the largest in a "
            f"{operator}. They cannot be streamed, and take more than the memory limit of "
            f"{format_bytes(settings.memory_limit)} to open.",
            f"pass {as_limit(_RUNNING_BYTES + _RUNNING_FACTOR * nbytes)}. Its plan_ then shows how "
            "much less will do.",
        )

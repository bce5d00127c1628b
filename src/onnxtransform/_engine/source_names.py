"""Name the result columns of an export as its source does."""

from collections.abc import Collection, Hashable
from dataclasses import replace

from onnxtransform._core.outputs import OutputColumn
from onnxtransform._engine.prepared import Prepared


def with_source_names(
    outputs: list[OutputColumn], prepared: Prepared, keep: Collection[Hashable]
) -> list[OutputColumn]:
    """A class follows the output's name, as in ``probabilities_stay``.

    The name of a transformer's column stands alone, unless the user renamed the output or keeps a
    column of that name.
    """
    metadata = prepared.metadata
    if not metadata or not metadata.output_names:
        return outputs
    kept, named = set(keep), []
    for output, result in zip(outputs, prepared.results, strict=True):
        names = metadata.output_names.get(result.spec.tensor, [])
        if output.name not in prepared.heads and output.fixed_shape == (len(names),):
            is_own = metadata.classes is None and output.name == result.spec.tensor
            output = replace(output, suffixes=tuple(names), bare=is_own and kept.isdisjoint(names))
        named.append(output)
    return named

"""Entries of the closed lists for steps that no graph can hold, each with its own reason."""

from onnxtransform._export.converters.entries import Entry, unlisted
from onnxtransform._export.step import Declined, PipelineStep, Result


def declined(names: str, reason: str, hint: str = "") -> dict[str, Entry]:
    def decline(_: PipelineStep) -> Result:
        raise Declined(reason, hint)

    return unlisted(names, decline)

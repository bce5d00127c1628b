"""A column of dates becomes an input of the graph only if a step reads it."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto, helper

from onnxtransform._export.dates.arithmetic import READS_TICKS
from onnxtransform._export.dates.terms import made_in
from onnxtransform._export.fields import Field
from onnxtransform._export.step import Export
from onnxtransform._model import protos
from onnxtransform._model.metadata import Metadata


def with_time_inputs(metadata: Metadata, export: Export, ordered: Sequence[Field]) -> Metadata:
    """Add those inputs once all steps are converted. ``ordered`` has the order of the inputs."""
    graph = export.add.graph
    if not (times := {field.tensor: field.time for field in ordered if field.time}):
        return metadata
    read = {name for node in graph.node for name in protos.reads(node)}
    if not (times := {name: time for name, time in times.items() if name in read}):
        return metadata
    places = {field.tensor: place for place, field in enumerate(ordered)}
    graph.input.extend(helper.make_tensor_value_info(n, TensorProto.INT64, ["N", 1]) for n in times)
    graph.input.sort(key=lambda each: places.get(each.name, len(places)))
    return replace(metadata, times=times, own_units=made_in(export.add).get(READS_TICKS))


def is_input(export: Export, field: Field) -> bool:
    return any(each.name == field.tensor for each in export.add.graph.input)

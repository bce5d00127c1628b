"""Embed texts or images with the tower of CLIP or SigLIP that suits the column."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Self

from onnxtransform._cells.cells import is_null
from onnxtransform._core.columns import single_columns
from onnxtransform._core.errors import ModelError, SchemaError, listing
from onnxtransform._core.message import Message, Parameter, fix, spec_call
from onnxtransform._core.spec import Source
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.requests import column_list
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.logit_scale import find_logit_scale
from onnxtransform._inputs.image.spec import Image
from onnxtransform._inputs.sources import sources_in
from onnxtransform._inputs.text.spec import Text
from onnxtransform._source import configs
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._source.hub import names_beside
from onnxtransform._source.places import LOGIT_SCALE
from onnxtransform._source.variants import text_tower_of
from onnxtransform._tables import Table
from onnxtransform._tables.conversions import to_objects
from onnxtransform._tasks.embed import Embed
from onnxtransform._tasks.task import Task
from onnxtransform._tasks.tensors import Tensors

TEXT, IMAGE = "text", "image"
_MODEL_TYPES = ("clip", "siglip")
_SCALE_KEYS = configs.Keys(handled=("scale", "bias"))
_SEEN_CELLS = 256
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|gif|bmp|tiff?|webp|avif|heic|p[bgpn]m)$", re.I)
# Such as a URL, an id, base64, or the path of a file that is not there.
_NO_WORDS = re.compile(r"\w+://\S*$|\S*([/\\_\d]|\.\w)\S*$|[A-Za-z]:\\|[.~]*/")


@dataclass(frozen=True, kw_only=True)
class Towers(Embed):
    """The towers are two files, or two parts of one graph. With only one, it is any embedder."""

    name = "towers"
    free_of_cells = False

    text_file: str | None = None
    """The text tower is in this file, if the main one holds only the tower for images."""
    saved_scale: tuple[float, float] | None = None
    independent: bool = False
    """Whether it was trained with a sigmoid for each pair, as SigLIP is."""
    tower: str | None = None
    """``fit`` settles this."""

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:  # type: ignore[override]
        kind, places = configuration.network.get("model_type"), configuration.places
        if kind not in _MODEL_TYPES or configuration.modules:
            return None
        task = replace(super().of_model(configuration), independent=kind == "siglip")
        if not (other := text_tower_of(PurePath(configuration.file).name)):
            return task
        if other not in names_beside(configuration.file):
            return None
        saved = places.with_files([LOGIT_SCALE]).read(LOGIT_SCALE)
        return replace(task, text_file=other, saved_scale=_scale_in(saved) if saved else None)

    @property
    def other_graphs(self) -> Mapping[str, str]:
        return {TEXT: self.text_file} if self.text_file else {}

    def with_tower(self, tower: str) -> Self:
        return replace(self, tower=tower, graph=TEXT if tower == TEXT and self.text_file else MAIN)

    def with_inputs(
        self, inputs: Any, keep: Any, table: Table, graph: Graph, bundle: Bundle
    ) -> tuple[Task, Any]:
        _, made = super().with_inputs(inputs, keep, table, graph, bundle)
        if not self.text_file and not {"input_ids", "pixel_values"} <= graph.inputs.keys():
            return self, made
        if made is not inputs and isinstance(made, Text | Image):
            made = _source_for(made.column, table)
        kinds = {type(each) for each in sources_in(made)} & {Text, Image}
        if len(kinds) == 1:
            return self.with_tower(TEXT if Text in kinds else IMAGE), made
        if self.text_file and not isinstance(made, Mapping):
            raise SchemaError(
                f"The model embeds one column of texts or images, of {listing(table.names)}.",
                "name it with " + fix(inputs=...) + ".",
            )
        return self, made

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        if not self.tower:
            if "pixel_values" in graph.inputs:
                return Tensors(read=self.read), choices
            return super().with_outputs(choices, graph)
        # CLIP projects its pooler's output, and SigLIP does not.
        names = [f"{self.tower}_embeds", *["pooler_output"] * self.independent]
        if not (name := next((each for each in names if each in graph.outputs), None)):
            raise SchemaError(
                f"None of {listing(graph.outputs)} is the {self.tower} tower's embedding.",
                "name the tensor to return with " + Parameter("outputs") + ".",
            )
        task = replace(self, read=[*self.read, ("pooling", name, f"the {self.tower} tower")])
        return task, replace(choices, outputs={"embedding": Output(name)})

    def logit_scale(self, graph: Graph) -> tuple[float, float, str]:
        """Give the factor and the bias that make a logit of a cosine, and where they were found."""
        if self.saved_scale:
            return *self.saved_scale, LOGIT_SCALE
        if found := find_logit_scale(graph):
            return *found, "the graph"
        raise ModelError(
            "The model's files do not hold the scale of its logits, which it learnt in training.",
            f'use the export that has both towers in model.onnx. Or write {{"scale": ..., "bias": '
            f"...}} into {LOGIT_SCALE} beside the towers: the exponential of the model's "
            "logit_scale, and its logit_bias or 0.",
        )


def _scale_in(saved: dict[str, Any]) -> tuple[float, float]:
    _SCALE_KEYS.check(saved, LOGIT_SCALE)
    scale, bias = saved.get("scale"), saved.get("bias")
    if not (isinstance(scale, int | float) and isinstance(bias, int | float) and scale > 0):
        hint = "give a scale above 0, and a bias."
        raise configs.unsupported("scale and bias", saved, LOGIT_SCALE, hint)
    return float(scale), float(bias)


def _source_for(column: Any, table: Table) -> Source:
    """A wrong guess of images ends in an error. One of text would embed the names of files."""
    positions = ColumnIndex(table.names)
    names = positions.resolve(column_list(column), "for the model")
    values = single_columns(table.select(positions.positions(names)))[0].values
    cells = [each for each in to_objects(values[:_SEEN_CELLS]) if not is_null(each)]
    if len(names) == 1 and cells and all(map(_is_image, cells)):
        return Image(column)
    if len(names) == 1 and not any(map(_is_image, cells)):
        unclear = sum(bool(_NO_WORDS.match(each)) for each in cells)
        if unclear < len(cells) / 2:
            return Text(column)
    raise SchemaError(
        f"The model embeds texts and images, and it is unclear which {listing(names)} holds.",
        Message(
            "pass " + fix(inputs=spec_call("Text", names[0])),
            " or " + fix(inputs=spec_call("Image", names[0])) + ".",
        ),
        column=names[0],
    )


def _is_image(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(_IMAGE_SUFFIX.search(cell)) or os.path.isfile(cell)


TASK = Towers

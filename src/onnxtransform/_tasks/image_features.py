"""Give each picture one vector, which is the image encoder's own pooled output."""

import math
from dataclasses import dataclass, replace
from typing import Self

from onnxtransform._core.types import known_sizes
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.image.timm import pretrained_cfg
from onnxtransform._model.protos import output_types
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.task import Task
from onnxtransform._tasks.tensors import Tensors

_POOLED = "image_embeds", "pooler_output"
_TOKENS = "last_hidden_state"
POOLED_BY_CLASS_TOKEN = ("dinov2", "dinov2_with_registers", "dinov3_vit")
"""Their pooled output is their first token, so an export that lacks it still has the vector."""
_IMAGE_KEYS = {"num_channels", "image_size"}


@dataclass(frozen=True, kw_only=True)
class ImageFeatures(Task):
    name = "image features"

    class_token: bool = False
    """Whether the model's pooled output is known to be its first token."""

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        network = configuration.network
        takes_text = "vocab_size" in network or configuration.modules
        if takes_text or not (_IMAGE_KEYS & network.keys() or pretrained_cfg(network)):
            return None
        return cls(class_token=network.get("model_type") in POOLED_BY_CLASS_TOKEN)

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        types = output_types(graph.model.proto) if "pixel_values" in graph.inputs else {}
        if own := next((name for name in _POOLED if name in types), None):
            # A convolutional model keeps two axes of size 1.
            sizes = known_sizes(getattr(types[own], "shape", None) or ())[1:]
            known = [size for size in sizes if size]
            shape = (math.prod(known),) if sizes[1:] and len(known) == len(sizes) else None
            output, setting = Output(own, shape=shape), ("pooling", own, "the graph")
        elif self.class_token and _TOKENS in types:
            output = Output(_TOKENS, pool="first")
            setting = "pooling", "first", "model_type in config.json"
        else:
            return Tensors(read=self.read), choices
        task = replace(self, read=[*self.read, setting])
        return task, replace(choices, outputs={"embedding": output})


TASK = ImageFeatures

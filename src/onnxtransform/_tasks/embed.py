"""Give each row one vector, as sentence-transformers or the model's own pooling does."""

from dataclasses import dataclass, replace
from typing import Any, Self

from onnxtransform._core.errors import ModelError, SchemaError, listing
from onnxtransform._core.message import COLUMN, InPython, Message, Parameter, fix, spec_call
from onnxtransform._core.outputs import Head
from onnxtransform._core.types import TensorType, ValueType
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.sources import sources_in
from onnxtransform._inputs.text.configuration.definitions import is_model2vec
from onnxtransform._inputs.text.configuration.settings import CONFIG
from onnxtransform._inputs.text.fitting import is_bag_of_tokens
from onnxtransform._inputs.text.spec import Text
from onnxtransform._model.protos import output_types
from onnxtransform._source import configs
from onnxtransform._source.configuration import Configuration
from onnxtransform._source.places import MODULES, Places
from onnxtransform._tasks.task import Task
from onnxtransform._tasks.tensors import Tensors

_TOKEN_VECTORS = ("last_hidden_state", "token_embeddings")
_EMBEDDING = "sentence_embedding"
_CHAT_TEMPLATE = "chat_template.jinja"
_TEXT_TOWERS = ("clip", "siglip")


@dataclass(frozen=True, kw_only=True)
class Embed(Task):
    name = "embed"
    overflow = "truncate"

    declared: bool = False
    """Whether the configuration says that the model is an embedder. If not, its graph decides."""
    pool: str | None = None
    because: str = ""
    """This is the evidence for a ``pool`` that was not declared."""
    doubt: str = ""
    """This says why no pooling is known."""
    pooled: tuple[str, ...] = ()
    """An output of one of these names holds the model's own pooled vector."""
    dense: tuple[Any, ...] = ()
    """These are the layers after the pooling, as in ``Head``."""
    apply: str | None = None
    prompt: str | None = None
    """This names the default prompt."""
    pools_prompt: bool = True

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self:
        prompt, network = configuration.default_prompt, configuration.network
        if modules := configuration.modules:
            return cls(declared=True, prompt=prompt, **modules)
        if is_model2vec(network):
            apply = "normalize" if network.get("normalize") else None
            return cls(declared=True, prompt=prompt, pooled=("embeddings",), apply=apply)
        architecture, original = configuration.architecture, configuration.original
        is_tower = str(network.get("model_type")).startswith(_TEXT_TOWERS)
        pooler = ["pooler_output"] * (is_tower and "Projection" not in architecture)
        task = cls(prompt=prompt, pooled=("text_embeds", *pooler), doubt=original.doubt)
        if is_tower or original.doubt:
            return task
        if _has_chat_template(configuration.places):
            doubt = "sentence-transformers would put each text into its chat template."
            return replace(task, doubt=doubt)
        if architecture.endswith("ForCausalLM") and network.get("is_causal", True):
            return replace(task, pool="last", because=f"the architecture {architecture}")
        if original.is_plain:
            return replace(task, pool="mean", because=f"the model is published without {MODULES}")
        return task

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        types, read, dense = output_types(graph.model.proto), list(self.read), self.dense
        vectors = next((name for name in _TOKEN_VECTORS if name in types), None)
        own = next((name for name in (_EMBEDDING, *self.pooled) if name in types), None)
        if self.declared and self.pool:
            vectors = vectors or next((n for n, kind in types.items() if _rank(kind) == 3), None)
        elif self.declared:
            own = own or (graph.outputs[0] if is_bag_of_tokens(graph) else None)
        elif own != _EMBEDDING and not (vectors and "input_ids" in graph.inputs):
            return Tensors(read=read), choices
        if vectors and self.pool and (self.declared or not own):
            output = Output(vectors, pool=self.pool, apply=self.apply)
            read += [] if self.declared else [("pooling", self.pool, self.because)]
        elif own:  # the export holds the modules, and normalizing again changes nothing
            shape = (_width(types[own], graph),) if is_bag_of_tokens(graph) else None
            output, dense = Output(own, apply=self.apply, shape=shape), ()
            read.append(("pooling", own, "the graph"))
        else:
            raise self._no_embedding(list(types), vectors)
        self.check_prompts(choices.inputs)
        return replace(self, read=read, dense=dense), replace(
            choices, outputs={"embedding": output}
        )

    def with_own_heads(self, heads: dict[str, Head]) -> dict[str, Head]:
        return {name: replace(head, dense=self.dense) for name, head in heads.items()}

    def _no_embedding(self, outputs: list[str], vectors: str | None) -> Exception:
        if self.declared:
            wanted = "has a vector for each token" if self.pool else "is its embedding"
            return SchemaError(
                f"The model is an embedder, but none of {listing(outputs)} {wanted}.",
                "name the tensor to return with " + Parameter("outputs") + InPython("=") + ".",
            )
        return ModelError(
            f"The model has no modules.json or 1_Pooling that says how {vectors!r} becomes an "
            f"embedding. {self.doubt}".strip(),
            Message(
                "copy modules.json, sentence_bert_config.json and the numbered folders from the "
                "original model into its folder. Or give the pooling and the length that its card "
                "names, as in ",
                fix(outputs=spec_call("Output", vectors, pool="mean", apply="normalize")),
                " and " + fix(inputs=spec_call("Text", COLUMN, max_length=256)) + ".",
            ),
        )

    def check_prompts(self, inputs: Any) -> None:
        prompts = [each.prompt for each in sources_in(inputs) if isinstance(each, Text)]
        if not self.pools_prompt and any(self.prompt if p is None else p for p in prompts):
            raise configs.unsupported(
                "include_prompt",
                False,
                "the pooling's config.json",
                Message(
                    "pass " + spec_call("Text", COLUMN, prompt="") + " for no prompt. ",
                    "Or ask for a vector for each token with " + Parameter("outputs"),
                    InPython("=") + ", and pool those after the prompt yourself.",
                ),
            )


def _has_chat_template(places: Places) -> bool:
    places.fetch([_CHAT_TEMPLATE])
    return bool(places.find(_CHAT_TEMPLATE) or places.read(CONFIG).get("chat_template"))


def _width(kind: ValueType, graph: Graph) -> int | None:
    """PyTorch's export of a static embedder declares no width, but its table of vectors has it."""
    size = (kind.shape or (None,))[-1] if isinstance(kind, TensorType) else None
    tables = [tuple(each.dims) for each in graph.initializers.values() if len(each.dims) == 2]
    return size if isinstance(size, int) else tables[0][1] if len(tables) == 1 else None


def _rank(kind: ValueType) -> int | None:
    return len(kind.shape) if isinstance(kind, TensorType) and kind.shape is not None else None


TASK = Embed

"""Tell from a model's configuration how it scores candidates, and fit that way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtransform._core.columns import object_array
from onnxtransform._core.errors import CastError, ModelError, SchemaError, short
from onnxtransform._core.message import fix
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.decoder_signature import has_cache
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.spec import Text
from onnxtransform._source import configs
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.configuration import Configuration, Setting
from onnxtransform._tables import Table, read_table
from onnxtransform._tasks.candidates.entailment import (
    HYPOTHESIS,
    Entailment,
    entailment_position,
    means_entailment,
)
from onnxtransform._tasks.candidates.similarity import FUNCTIONS, Similarity
from onnxtransform._tasks.candidates.task import LOGITS, PROBABILITY
from onnxtransform._tasks.candidates.wordings import CANDIDATES, Asked, too_long
from onnxtransform._tasks.classify import Classify
from onnxtransform._tasks.embed import Embed
from onnxtransform._tasks.task import ReadyTask, Task
from onnxtransform._tasks.towers import IMAGE, TEXT, Towers

_CAPTION = "This is a photo of ", "."
"""transformers' pipeline puts a class between these words."""
_COSINE_SCALE = 20.0  # sentence-transformers trains with this, and with 1 for a dot product
_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_READING = "candidates"
_SUITABLE = "use an NLI model, a language model, an embedder of text, CLIP or SigLIP"


def read_configuration(bundle: Bundle) -> dict[str, Any]:
    """Read what only candidates need. It is empty if the folder is out of reach."""
    if _READING not in bundle.readings and not bundle.is_named:
        return {}

    def read() -> dict[str, Any]:
        configuration = Configuration.of(bundle)
        positions, sentence = configuration.network.get("label2id"), configuration.sentence
        if configuration.architecture.endswith(_GENERATORS) or not configuration.network:
            from onnxtransform._tasks.generation.configuration import Saved

            Saved.of(bundle)  # so that a pickle has it
        by_label = positions.items() if isinstance(positions, dict) else ()
        return {
            "generates": configuration.architecture.endswith(_GENERATORS),
            "entailment": [place for label, place in by_label if means_entailment(label)],
            "similarity": sentence.get("similarity_fn_name"),
            "prompts": sentence.get("prompts") or {},
        }

    return bundle.reading(_READING, read)


@dataclass(frozen=True)
class CandidateFit:
    """One fit with candidates: first of the model's own task, and then of what follows it."""

    bundle: Bundle
    graphs: Mapping[str, Graph]
    data: Any
    choices: Choices
    runtime: Runtime
    asked: Asked

    def fit(self, named: Task | None) -> tuple[ReadyTask, Table]:
        if named is None:
            raise SchemaError(
                CANDIDATES + " needs the model's configuration, but the model is a single file.",
                "pass its folder, or hf://owner/repo.",
            )
        settings = read_configuration(self.bundle)
        if isinstance(named, Classify) and "input_ids" in self.graphs[MAIN].inputs:
            return self._by_entailment(named, settings.get("entailment", ()))
        if self.asked.own_classes is not None:
            raise SchemaError(
                "classes names the outputs of an NLI model, and this model is none.",
                "leave out classes. " + CANDIDATES + " names the classes.",
            )
        if not settings:
            raise ModelError(
                "The model was pickled without " + CANDIDATES + ", and so without their settings.",
                "make the estimator anew from the model's folder or repository.",
            )
        if self._is_language_model(named, settings):
            return self._by_likelihood(named)
        if isinstance(named, Towers) and named.tower:
            return self._by_towers(named)
        if isinstance(named, Embed) and "input_ids" in self.graphs[MAIN].inputs:
            return self._by_embeddings(named, settings)
        raise _unsuitable()

    def _is_language_model(self, named: Task, settings: dict[str, Any]) -> bool:
        """An embedder that was trained from one is none. genai's folders name no architecture."""
        if isinstance(named, Embed) and named.declared:
            return False
        return named.decodes or bool(settings["generates"]) or has_cache(self.graphs[MAIN])

    def _by_likelihood(self, named: Task) -> tuple[ReadyTask, Table]:
        from onnxtransform._tasks.candidates.likelihood import Likelihood

        task = Likelihood(
            classes=self.asked.classes,
            wordings=self.asked.texts(),
            are_bare=self.asked.wordings is None,
            output=LOGITS if self.asked.as_logits else PROBABILITY,
            layout=self.choices.layout,
            files=dict(self.bundle.other_graphs),
            read=[each for each in named.read if each[0] in ("file", "original")],
        )
        return task.fit(self.bundle, self.graphs, self.data, self.choices, self.runtime)

    def _fitted(self, task: Task, choices: Choices) -> tuple[ReadyTask, Table]:
        (output,) = choices.outputs.values()
        outputs = {LOGITS if self.asked.as_logits else PROBABILITY: output}
        own = replace(choices, outputs=outputs, layout="flat")
        return task.fit(self.bundle, self.graphs, self.data, own, self.runtime)

    def _by_entailment(self, named: Classify, by_label: Sequence[int]) -> tuple[ReadyTask, Table]:
        entails = any(map(means_entailment, named.labels))
        if len(named.labels) == 1 and not (self.asked.own_classes or by_label or entails):
            raise SchemaError(
                "The model gives one score, as a reranker does, and no class of entailment, so it "
                "cannot score " + CANDIDATES + ".",
                _SUITABLE + ".",
            )
        if self.asked.own_classes is None:
            position, source = entailment_position(named.labels, by_label), configs.MODEL_CONFIG
        else:
            position, source = entailment_position(self.asked.own_classes), "classes"
        hypotheses = self.asked.texts(*HYPOTHESIS)
        read = [("entailment", f"class {position}", source), _shown(hypotheses)]
        task = Entailment(
            classes=self.asked.classes, hypotheses=hypotheses, entailment=position, read=read
        )
        output = Output(named.logits(self.graphs[MAIN])[0])
        nli = _Pairwise(read=[each for each in named.read if each[0] != "scores"])
        fitted, table = self._fitted(nli, replace(self.choices, outputs={"": output}))
        named.check_width(fitted.schema.outputs[0])
        schema = task.schema_of_pairs(fitted)
        return task.after(fitted, schema, self.choices.layout, self.graphs), table

    def _by_embeddings(self, named: Embed, settings: dict[str, Any]) -> tuple[ReadyTask, Table]:
        function, prompts, inputs = settings["similarity"], settings["prompts"], self.choices.inputs
        if function not in (None, *FUNCTIONS):
            raise configs.unsupported("similarity_fn_name", function, configs.SENTENCE_CONFIG)
        read = [("similarity", function or "cosine", configs.SENTENCE_CONFIG if function else "")]
        if not named.prompt and prompts.get("query"):
            inputs = _as_queries(inputs)
        if prompt := prompts.get(named.prompt or "document") or "":
            named.check_prompts(Text(0, prompt=prompt))
            read.append(("prompt of the candidates", repr(prompt), configs.SENTENCE_CONFIG))
        task, choices = named.with_outputs(replace(self.choices, inputs=inputs), self.graphs[MAIN])
        if not isinstance(task, Embed):
            raise _unsuitable()
        fitted, table = self._fitted(task, choices)
        texts, function = self.asked.texts(), function or "cosine"
        similarity = Similarity(
            classes=self.asked.classes,
            function=function,
            embeddings=self._embedded(fitted, texts, prompt),
            scale=_COSINE_SCALE if function == "cosine" else 1.0,
            read=[*read, _shown(texts)],
        )
        return similarity.after(fitted, fitted.schema, self.choices.layout, self.graphs), table

    def _by_towers(self, named: Towers) -> tuple[ReadyTask, Table]:
        scale, bias, source = named.logit_scale(self.graphs[MAIN])
        texts = self.asked.texts(*_CAPTION) if named.tower == IMAGE else self.asked.texts()
        # The text tower is unloaded, and its tokenizer dropped, before any image is read.
        embeddings = self._of_text_tower(named, texts) if named.tower == IMAGE else b""
        fitted, table = self._fitted(*named.with_outputs(self.choices, self.graphs[named.graph]))
        similarity = Similarity(
            classes=self.asked.classes,
            function="cosine",
            embeddings=embeddings or self._embedded(fitted, texts, ""),
            scale=scale,
            bias=bias,
            independent=named.independent,
            read=[("logit scale", f"{scale:g}", source), _shown(texts)],
        )
        return similarity.after(fitted, fitted.schema, self.choices.layout, self.graphs), table

    def _of_text_tower(self, named: Towers, texts: Sequence[str]) -> bytes:
        tower = named.with_tower(TEXT)
        choices = replace(self.choices, inputs=Text(0), keep=None, layout="flat", cached=False)
        task, choices = tower.with_outputs(choices, self.graphs[tower.graph])
        runtime = Runtime(self.runtime.settings, self.graphs.values())
        try:
            fitted, _ = task.fit(self.bundle, self.graphs, _as_table(texts), choices, runtime)
            return self._embedded(fitted, texts, "")
        finally:
            runtime.release()

    def _embedded(self, fitted: ReadyTask, texts: Sequence[str], prompt: str) -> bytes:
        """Embed the wordings with what is loaded for the rows, but with their own prompt."""
        engine, fed = fitted.engine, [each for each in fitted.schema.bindings if each.columns]
        if len(fed) != 1 or not isinstance(text := fed[0], TextBinding) or text.texts != 1:
            raise SchemaError(
                CANDIDATES + " are compared with one column of text, but the model is fed others.",
                "name that column with " + fix(inputs=...) + ".",
            )
        overflow = "chunk" if text.in_chunks else "error"
        own = replace(text, options={**text.options, "prompt": prompt, "overflow": overflow})
        bindings = [own if each is text else each for each in fitted.schema.bindings]
        runs = replace(engine.schema, bindings=bindings)
        engine = Engine(engine.prepared, runs, engine.executor, engine.settings)
        embed = fitted.task.scoring(engine, fitted.schema, self.graphs, fitted.runtime)
        table, index = read_table(_as_table(texts)), ColumnIndex(list(text.columns))
        try:
            (piece,) = embed(Call(table, index, False, Notices()))
        except CastError as error:
            raise too_long(self.asked.classes[error.row or 0], own.options["max_length"]) from None
        return np.asarray(piece.values, "<f4").tobytes()


@dataclass(frozen=True, kw_only=True)
class _Pairwise(Task):
    """This gives an NLI model's logits, until ``Entailment`` takes over."""

    overflow = "truncate"


def _as_queries(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {name: _as_queries(source) for name, source in inputs.items()}
    is_open = isinstance(inputs, Text) and inputs.prompt is None
    return replace(inputs, prompt="query") if is_open else inputs


def _as_table(texts: Sequence[str]) -> Array:
    return object_array(texts)[:, None]


def _shown(texts: Sequence[str]) -> Setting:
    return "candidates", short(list(texts)), ""


def _unsuitable() -> SchemaError:
    return SchemaError("This kind of model cannot score " + CANDIDATES + ".", _SUITABLE + ".")

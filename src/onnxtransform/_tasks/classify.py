"""Give each row its class and the probabilities of all classes, or a cross-encoder's score."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import Column, Piece, first_text
from onnxtransform._core.errors import ModelError, SchemaError, listing, short
from onnxtransform._core.message import COLUMN, Blank, InPython, Message, Parameter, fix, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.activations import before_activation
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.text.spec import Text
from onnxtransform._source import configs
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._tables import Table
from onnxtransform._tasks.task import Score, Task

LABEL = "label"
SCORE_FUNCTIONS = {"Sigmoid": "sigmoid", "Softmax": "softmax", "Identity": None}
_MULTI_LABEL = "multi_label_classification"
_PROBLEMS = (None, "regression", "single_label_classification", _MULTI_LABEL)
_PAIRS = "texts in a row", "2, for a cross-encoder"
_USUAL_LABELS = 2  # transformers leaves out id2label where it is that of two unnamed classes


@dataclass(frozen=True, kw_only=True)
class Labelled(Task):
    """A task whose model gives a logit for each of the classes in its ``config.json``."""

    architectures: ClassVar[tuple[str, ...]]
    """The names of its models' classes in transformers end in one of these."""
    rank: ClassVar[int]
    """The logits have this many axes."""

    labels: tuple[str, ...]
    apply: str | None = None
    """This function makes probabilities of the logits."""
    raw: bool = False
    """Whether the source library gives the logits themselves as its scores."""

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        if not configuration.architecture.endswith(cls.architectures) or configuration.modules:
            return None
        network = configuration.network
        labels = distinct_names(dict(enumerate(class_names(network))))
        if (problem := network.get("problem_type")) not in _PROBLEMS:
            raise configs.unsupported("problem_type", problem, configs.MODEL_CONFIG)
        is_independent = len(labels) == 1 or problem == _MULTI_LABEL
        usual = None if problem == "regression" else "sigmoid" if is_independent else "softmax"
        function, file = _activation(configuration, usual, len(labels))
        return cls(
            labels=tuple(labels),
            apply=function or (usual if len(labels) > 1 else None),
            raw=not function,
            read=[
                ("classes", short(labels), configs.MODEL_CONFIG),
                ("scores", function or "as they are", file),
            ],
        )

    def logits(self, graph: Graph) -> tuple[str, str | None]:
        """Give the tensor of logits, and the function that makes probabilities of them.

        Where the graph ends in such a function, it is that one, so that it is applied once.
        """
        if "logits" not in graph.outputs and len(graph.outputs) > 1:
            raise SchemaError(
                f"The model is a classifier, but none of {listing(graph.outputs)} is named logits.",
                "name the tensor that you want.",
            )
        name = "logits" if "logits" in graph.outputs else graph.outputs[0]
        logits, function = before_activation(graph, name, self.rank)
        return logits, function or self.apply

    def check_width(self, scores: OutputColumn) -> None:
        if ((getattr(scores.type, "shape", None) or (1,))[-1]) != len(self.labels):
            raise ModelError(
                f"The model gives {scores.type} for a row, but config.json has "
                f"{len(self.labels)} classes.",
                Message(
                    "put the model's own config.json beside it, or name the tensor with ",
                    Parameter("outputs") + InPython("=") + ".",
                ),
            )


@dataclass(frozen=True, kw_only=True)
class Classify(Labelled):
    name = "classify"
    architectures = (
        "ForSequenceClassification",
        "ForAudioClassification",
        "ForImageClassification",
        "ForImageClassificationWithTeacher",
    )
    rank = 2

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        task = super().of_model(configuration)
        if task and (file := _file_that_says_pairs(configuration)):
            return replace(task, read=[*task.read, (*_PAIRS, file)])
        return task

    @property
    def _takes_pairs(self) -> bool:
        return any(tuple(each[:2]) == _PAIRS for each in self.read)

    def with_inputs(
        self, inputs: Any, keep: Any, table: Table, graph: Graph, bundle: Bundle
    ) -> tuple[Task, Any]:
        """A cross-encoder takes a list of tuples, as in sentence-transformers."""
        are_tuples = inputs is None and keep is None and not table.named and len(table.names) == 2
        if self._takes_pairs and are_tuples and first_text(table.select([0])) is not None:
            inputs = [*table.names]
        return super().with_inputs(inputs, keep, table, graph, bundle)

    def check_bare_column(self, source: Any) -> None:
        if not (self._takes_pairs and isinstance(source, Text)):
            return
        if not isinstance(source.column, list | tuple) or len(source.column) == 1:
            query = spec_call("Constant", Blank("query"))
            raise SchemaError(
                "The model is a cross-encoder, which scores pairs of texts, but it is given one.",
                Message(
                    "name both with " + fix(inputs=[Blank("query"), Blank("passage")]),
                    ", or one query for all rows with " + fix(inputs=[query, COLUMN]),
                    ". To score single texts all the same, pass ",
                    fix(inputs=spec_call("Text", COLUMN)) + ".",
                ),
            )

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        tensor, apply = self.logits(graph)
        is_raw = not apply or (self.raw and tensor in graph.outputs)
        if len(self.labels) == 1 or is_raw:
            outputs = {"score": Output(tensor, apply=None if is_raw else apply)}
        else:
            outputs = {LABEL: Output(tensor, apply="argmax")}
            outputs["probability"] = Output(tensor, apply=apply)
        return self, replace(choices, outputs=outputs)

    def columns(self, outputs: list[OutputColumn], bindings: list[Binding]) -> list[OutputColumn]:
        self.check_width(scores := outputs[-1])
        return [*outputs[:-1], replace(scores, keys=self.labels)] if self.labels[1:] else outputs

    def cell_types(self) -> dict[str, str]:
        return {LABEL: "string"}

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        score = super().scoring(engine, schema, graphs, runtime)
        if LABEL not in schema.requests:
            return score
        names = pa.array(self.labels, pa.large_string())

        def with_names(call: Call) -> list[Piece]:
            positions, *others = score(call)
            codes = positions.values[:, 0]
            chosen = pa.array(np.ma.getdata(codes), mask=np.ma.getmaskarray(codes))
            return [Column(LABEL, names.take(chosen)), *others]

        return with_names


def is_multi_label(bundle: Bundle) -> bool:
    """Tell whether a ``config.json`` with the model says that a row may have several classes."""

    def read() -> bool:
        folders = bundle.folders([configs.MODEL_CONFIG])
        network = configs.read_model_config(folders) if configs.has_model_config(folders) else {}
        return network.get("problem_type") == _MULTI_LABEL

    return bundle.reading("multi_label", read)


def _file_that_says_pairs(configuration: Configuration) -> str | None:
    """Only the CrossEncoder of sentence-transformers saves these keys with a classifier."""
    if configuration.sentence.get("model_type") == "CrossEncoder":
        return configs.SENTENCE_CONFIG
    keys = "sentence_transformers", "sbert_ce_default_activation_function"
    return configs.MODEL_CONFIG if any(map(configuration.network.get, keys)) else None


def _activation(
    configuration: Configuration, usual: str | None, count: int
) -> tuple[str | None, str]:
    """Give the function that the source library applies to the logits, and the file that says."""
    network, named = configuration.network, configuration.sentence.get("activation_fn")
    file = configs.SENTENCE_CONFIG if named else configs.MODEL_CONFIG
    named = (
        named
        or (network.get("sentence_transformers") or {}).get("activation_fn")
        or network.get("sbert_ce_default_activation_function")
    )
    if named:
        name = str(named).rpartition(".")[2]
        if name not in SCORE_FUNCTIONS or not str(named).startswith("torch."):
            raise configs.unsupported("activation_fn", named, file)
        return SCORE_FUNCTIONS[name], file
    if (doubt := configuration.original.doubt) and count == 1:
        raise ModelError(
            f"The model's card names an original, which may set an activation. {doubt}",
            configs.BY_FILE,
        )
    return usual, file


def class_names(network: Mapping[str, Any]) -> list[Any]:
    """List the classes of a ``config.json``. timm has its own key for them."""
    if named := network.get("id2label"):
        return in_order(named)
    if isinstance(named := network.get("label_names"), list) and named:
        return named
    count = network.get("num_labels", _USUAL_LABELS)
    return [f"LABEL_{position}" for position in range(count)]


def in_order(by_position: Mapping[Any, Any]) -> list[Any]:
    names = {str(position): name for position, name in dict(by_position).items()}
    if names.keys() != set(map(str, range(len(by_position)))):
        raise ModelError(
            f"The classes {short(by_position)} are not numbered 0, 1, 2, ...",
            "give a name for each position of the model's scores.",
        )
    return [names[str(position)] for position in range(len(names))]


def distinct_names(by_position: Mapping[Any, Any]) -> list[Any]:
    """List the names in order. One that has come before gets its position, as in 'crane (517)'."""
    seen, result = Counter[Any](), []
    for position, name in enumerate(in_order(by_position)):
        result.append(f"{name} ({position})" if seen[name] and isinstance(name, str) else name)
        seen[name] += 1
    return result


TASK = Classify

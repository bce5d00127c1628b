"""Transcribe recordings, as transformers' pipeline does with ``chunk_length_s=30``."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.columns import Column, Piece
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import COLUMN, Message, fix, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.audio import extractor
from onnxtransform._inputs.audio.binding import AudioBinding
from onnxtransform._inputs.audio.spec import Audio, WindowedAudio, Windows
from onnxtransform._inputs.sources import feeds_tensors
from onnxtransform._source import configs
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.chunks import ChunkedRows, ScoredChunk
from onnxtransform._tasks.task import Score, Task
from onnxtransform._tasks.tensors import Tensors
from onnxtransform._tasks.transcripts.vocabulary import VOCABULARY, Vocabulary

WINDOW_SECONDS = 30
_CONTEXT_SECONDS = WINDOW_SECONDS / 6  # the pipeline's default
_COLUMN, _LOGITS = "text", "logits"
_ASK_FOR_LOGITS = Message(
    "pass " + fix(inputs=spec_call("Audio", COLUMN)),
    ", or ask for the scores themselves with " + fix(outputs=_LOGITS) + ".",
)


@dataclass(frozen=True, kw_only=True)
class Transcripts(Task):
    name = "transcripts"
    pools_chunks = False

    vocabulary: tuple[Any, ...]
    """These are the fields of a ``Vocabulary``."""
    frame_samples: int
    """The model gives a frame of scores for every so many samples."""
    rate: int

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        if not configuration.architecture.endswith("ForCTC"):
            return None
        network, places = configuration.network, configuration.places
        settings = extractor.read_extractor_settings(places.folders)
        rate = extractor.extractor_of(settings).rate if settings else 0  # or Audio will ask
        if (kind := network.get("model_type")) not in extractor.FAMILIES:
            raise configs.unsupported("model_type", kind, configs.MODEL_CONFIG)
        if network.get("add_adapter"):  # whose strides the pipeline leaves out as it joins windows
            raise configs.unsupported("add_adapter", True, configs.MODEL_CONFIG)
        vocabulary = Vocabulary.read(places, network)
        return cls(
            vocabulary=tuple(vocabulary),
            frame_samples=math.prod(stride for _, stride in extractor.convolutions(network)),
            rate=rate,
            read=[("tokens", f"{len(vocabulary.tokens)}, decoded greedily", VOCABULARY)],
        )

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        """Whoever feeds tensors gets tensors, since the samples' rate is not known."""
        given = choices.inputs
        if feeds_tensors(given, Audio):
            return Tensors(read=self.read), choices
        logits = _LOGITS if _LOGITS in graph.outputs or graph.outputs[1:] else graph.outputs[0]
        if isinstance(given, Mapping):
            inputs = {name: self._in_windows(source) for name, source in given.items()}
        else:
            inputs = self._in_windows(given)
        outputs = {_COLUMN: Output(logits, apply="argmax")}
        return self, replace(choices, inputs=inputs, outputs=outputs)

    def _in_windows(self, source: Any) -> Any:
        if not isinstance(source, Audio):
            return source
        length, context = (
            round(seconds * self.rate / self.frame_samples) * self.frame_samples
            for seconds in (WINDOW_SECONDS, _CONTEXT_SECONDS)
        )
        return WindowedAudio(**{**vars(source), "windows": Windows(length, context)})

    def columns(self, outputs: list[OutputColumn], bindings: list[Binding]) -> list[OutputColumn]:
        fed = [each for each in bindings if each.columns]
        if len(fed) != 1 or not isinstance(fed[0], AudioBinding) or not fed[0].in_chunks:
            raise SchemaError(
                "A transcript needs one column of Audio, and a model that takes any length.",
                _ASK_FOR_LOGITS,
            )
        return outputs

    def cell_types(self) -> dict[str, str]:
        return {_COLUMN: "string"}

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        vocabulary = Vocabulary(*self.vocabulary)
        vocabulary.check_width(_width(engine, schema))

        def score(call: Call) -> list[Piece]:
            recordings = ChunkedRows(engine, call, lambda each: each.length // self.frame_samples)
            texts: list[str | None] = [None] * call.table.rows
            for row, windows in recordings:
                ids = itertools.chain.from_iterable(map(self._counted_ids, windows))
                texts[row] = vocabulary.text(ids)
            for row in recordings.feeder.dropped or ():
                texts[row] = None
            return [Column(_COLUMN, pa.array(texts, pa.large_string()))]

        return score

    def _counted_ids(self, scored: ScoredChunk) -> Iterator[int]:
        """Drop the frames of a window's context, rounding just as the pipeline does."""
        length, counted, (cell,) = scored.chunk.length, scored.chunk.counted, scored.values
        assert counted
        frames = round(length * (1 / self.frame_samples))
        left, right = (round(each / length * frames) for each in (counted[0], length - counted[1]))
        yield from np.asarray(cell.values)[left : frames - right].tolist()


def _width(engine: Engine, schema: Schema) -> int | None:
    """Count the scores of a frame, which the graph's argmax leaves no trace of."""
    sizes = engine.prepared.analysis.shapes(BatchShape.from_plain(schema.sample[0]).at(1))
    shape = sizes[schema.requests[_COLUMN].tensor].shape
    return shape[-1] if shape else None


TASK = Transcripts

"""The kind of input that ``Audio`` stands for."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import ModelError, SchemaError, short
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import COLUMN, Message, spec_call
from onnxtransform._core.spec import Spec
from onnxtransform._core.types import TensorType, known_sizes, passed_as
from onnxtransform._engine.binding import Binding
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.audio.binding import AudioBinding
from onnxtransform._inputs.audio.cells import is_rate
from onnxtransform._inputs.audio.extractor import (
    OWN_FEATURES,
    PREPROCESSOR,
    RATES,
    Extractor,
    extractor_of,
    extractor_settings,
)
from onnxtransform._inputs.audio.mel import Mel
from onnxtransform._inputs.audio.spec import Audio, WholeAudio, WindowedAudio
from onnxtransform._inputs.audio.spectrograms import SpectrogramBinding
from onnxtransform._inputs.kind import Context, Kind
from onnxtransform._source.bundle import Bundle

_MASK, _SPECTROGRAM = "attention_mask", "input_features"


class _AudioKind(Kind):
    sources = (Audio,)
    bindings = (AudioBinding, SpectrogramBinding)
    usual_input, cells = "input_values", "audio files"

    def bind(self, sources: Mapping[str, Audio], context: Context) -> list[Binding]:
        import_extra("av", "audio")  # first, since no other fix helps without it
        return [_binding(name, source, context) for name, source in sources.items()]

    def is_taken_by(self, graph: Graph, bundle: Bundle) -> bool:
        if super().is_taken_by(graph, bundle):
            return True
        return "pixel_values" not in graph.inputs and bool(extractor_settings(bundle))

    def spread(self, source: Audio, context: Context) -> dict[str, Spec] | None:
        needed = context.prepared.input_types
        others = [name for name in needed if name != _MASK]
        usual = [name for name in (self.usual_input, _SPECTROGRAM) if name in needed]
        return {chosen[0]: source} if len(chosen := usual or others) == 1 else None

    def read_ahead(self, bundle: Bundle, sources: list[Audio], by_name: bool) -> None:
        extractor_settings(bundle)


def _binding(name: str, source: Audio, context: Context) -> AudioBinding:
    if source.rate is not None and not is_rate(source.rate):
        raise SchemaError(
            f"rate={short(source.rate)} is not valid.",
            f"pass the samples a second, from {RATES[0]:,} to {RATES[-1]:,}.",
        )
    if len(columns := context.columns(name, source.column)) != 1:
        raise SchemaError(f"Audio has {len(columns)} columns for input {name!r}.", "pass one.")
    if source.language is not None and not isinstance(source, WholeAudio):
        raise SchemaError(
            f"language={short(source.language)} is for Whisper's transcripts, and this model or "
            "these outputs cannot take it.",
            "leave it out.",
        )
    extractor = _extractor(source, context)
    own = {
        "input": name,
        "columns": tuple(columns),
        "array_rate": None if source.rate is None else int(source.rate),
    }
    if isinstance(extractor, Mel):
        return _of_spectrogram(own, source, extractor, context.prepared.input_types[name])
    return _of_samples(own, source, extractor, context)


def _sizes_of_floats(kind: Any, usual_rank: int) -> tuple[int | None, ...]:
    is_float = isinstance(kind, TensorType) and passed_as(kind.dtype).kind == "f"
    return known_sizes(kind.shape or (None,) * usual_rank) if is_float else ()


def _of_spectrogram(own: dict[str, Any], source: Audio, mel: Mel, kind: Any) -> AudioBinding:
    sizes, shape = _sizes_of_floats(kind, 3), (mel.bins, mel.frames)
    if len(sizes) != 3 or any(a not in (None, b) for a, b in zip(sizes[1:], shape, strict=True)):
        raise SchemaError(
            f"Model input {own['input']!r} ({kind}) cannot be fed from Audio, for which "
            f"{PREPROCESSOR} gives floats of shape [rows, {mel.bins}, {mel.frames}].",
            OWN_FEATURES,
        )
    return SpectrogramBinding(
        **own,
        **Extractor(mel.rate, normalize=False)._asdict(),
        shape=shape,
        row_axis=0,
        fixed_rows=sizes[0],
        mel=tuple(mel),
        any_length=isinstance(source, WholeAudio),
    )


def _of_samples(
    own: dict[str, Any], source: Audio, extractor: Extractor, context: Context
) -> AudioBinding:
    name, types = own["input"], context.prepared.input_types
    sizes = _sizes_of_floats(kind := types[name], 2)
    if not (len(sizes) in (1, 2) or sizes[1:-1] == (1,)) or sizes[-1] == 1:
        raise SchemaError(
            f"Model input {name!r} ({kind}) cannot be fed from Audio, which gives floats of shape "
            "[rows, samples], [rows, 1, samples] or [samples].",
            OWN_FEATURES,
        )
    batched = len(sizes) > 1
    mask: Any = None if _MASK in context.sources else types.get(_MASK)
    has_mask = isinstance(mask, TensorType) and known_sizes(mask.shape or sizes) == sizes
    # A model of one length has its own windows, of which the configuration says nothing.
    windows = source.windows if isinstance(source, WindowedAudio) and not sizes[-1] else None
    return AudioBinding(
        **own,
        shape=sizes[batched:],
        row_axis=0 if batched else None,
        fixed_rows=sizes[0] if batched else None,
        ones=_MASK if has_mask else None,
        windows=windows and (windows.length, windows.context),
        **extractor._asdict(),
    )


def _extractor(source: Audio, context: Context) -> Extractor | Mel:
    if settings := extractor_settings(context.bundle):
        extractor = extractor_of(settings)
        context.read.append(("sampling rate", str(extractor.rate), PREPROCESSOR))
        if isinstance(extractor, Mel):
            context.read.append(("log-mel features", str(extractor.bins), PREPROCESSOR))
        else:
            context.read.append(("normalize", str(extractor.normalize), PREPROCESSOR))
        return extractor
    if context.by_name or source.rate is None:
        raise ModelError(
            f"The model has no {PREPROCESSOR} that says at which rate it takes audio, and whether "
            "that is normalized.",
            Message(
                "put that file beside it. If it takes plain samples from -1 to 1, pass the path ",
                "of its ONNX file, and its rate as " + spec_call("Audio", COLUMN, rate=...) + ".",
            ),
        )
    return Extractor(int(source.rate), normalize=False)


KIND = _AudioKind()

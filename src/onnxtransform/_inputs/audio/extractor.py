"""Read the settings of a feature extractor, as transformers does."""

from pathlib import Path
from typing import Any, NamedTuple

from onnxtransform._core.message import COLUMN, Message, spec_call
from onnxtransform._inputs.audio.mel import Mel
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configs import (
    MODEL_CONFIG,
    Keys,
    has_model_config,
    read_model_config,
    read_settings,
    unsupported,
)
from onnxtransform._source.places import PROCESSOR_FILES

PREPROCESSOR, PROCESSOR = PROCESSOR_FILES
RATES = range(1_000, 768_001)
"""These sampling rates are taken. Resampling from a lower one would multiply a file's size."""
WAVEFORM, LOG_MEL = "Wav2Vec2FeatureExtractor", "WhisperFeatureExtractor"
WHISPER = "whisper"
FAMILIES = (
    *("wav2vec2", "wav2vec2-conformer", "data2vec-audio", "hubert", "wavlm"),
    *("sew", "sew-d", "unispeech", "unispeech-sat"),
)
"""Models of these types take the waveform itself, and begin with strided convolutions."""
KEYS = Keys(
    handled=("feature_extractor_type", "sampling_rate", "do_normalize"),
    # A row is never padded, so a mask would hold only ones.
    harmless=(
        *("padding_side", "padding_value", "return_attention_mask"),
        *("processor_class", "_processor_class"),
    ),
    only={"feature_size": (1,)},
)
_MEL_SIZES = {
    "feature_size": (80, range(1, 513)),
    "n_fft": (400, range(2, 4097, 2)),
    "hop_length": (160, range(1, 4097)),
    "chunk_length": (30, range(1, 121)),
}
"""Each key leads to its default, and to the values that are taken."""
_FILTERS = "mel_filters"
_MOST_FEATURES = 2**24  # in a window, which is 40 times those of the largest Whisper
MEL_KEYS = Keys(
    handled=("feature_extractor_type", "sampling_rate", *_MEL_SIZES),
    # transformers computes the first three anew, and Whisper's encoder takes no mask.
    harmless=(
        *(_FILTERS, "n_samples", "nb_max_frames", "return_attention_mask"),
        *("processor_class", "_processor_class"),
    ),
    only={
        "padding_side": ("right",),
        "padding_value": (0,),
        "dither": (0,),
        "do_normalize": (False, None),
    },
)
_TYPE = "feature_extractor_type"
_OF_AUDIO = {"sampling_rate", "feature_size"}
_USUAL_RATE = 16_000
OWN_FEATURES = Message(
    "compute the model's features yourself, and pass the path of its ONNX file with ",
    spec_call("Input", COLUMN) + ".",
)


class Extractor(NamedTuple):
    """How a model takes the samples themselves."""

    rate: int
    normalize: bool
    """Whether each row is scaled to a mean of 0 and a variance of 1."""
    least: int | None = None
    """The model's convolutions need so many samples for one frame, if that is known."""


def extractor_settings(bundle: Bundle) -> dict[str, Any]:
    """The result is empty if the model has no configuration for audio."""
    names = (*PROCESSOR_FILES, MODEL_CONFIG)
    return bundle.reading("audio", lambda: read_extractor_settings(bundle.folders(names)))


def read_extractor_settings(folders: list[Path]) -> dict[str, Any]:
    processor = read_settings(folders, PROCESSOR)
    own = processor.get("feature_extractor", processor.get("audio_processor"))
    file = own if isinstance(own, dict) else read_settings(folders, PREPROCESSOR)
    network = read_model_config(folders) if file and has_model_config(folders) else {}
    is_known = network.get("model_type") in FAMILIES
    usual = WAVEFORM if is_known else LOG_MEL if network.get("model_type") == WHISPER else None
    kind = file.get(_TYPE) or network.get(_TYPE) or usual
    if kind not in (WAVEFORM, LOG_MEL) and not _OF_AUDIO & file.keys():
        return {}
    if kind == LOG_MEL:
        file.pop(_FILTERS, None)  # which would fill a pickle
    least = least_samples(network) if is_known and "conv_kernel" in network else None
    return {"file": {**file, _TYPE: kind}, "least": least}


def extractor_of(settings: dict[str, Any]) -> Extractor | Mel:
    file = settings["file"]
    if file[_TYPE] not in (WAVEFORM, LOG_MEL):
        raise unsupported(_TYPE, file[_TYPE], PREPROCESSOR, OWN_FEATURES)
    (KEYS if file[_TYPE] == WAVEFORM else MEL_KEYS).check(file, PREPROCESSOR, OWN_FEATURES)
    rate = size_in(file, "sampling_rate", _USUAL_RATE, RATES)
    if file[_TYPE] == WAVEFORM:
        return Extractor(rate, bool(file.get("do_normalize", True)), settings["least"])
    bins, fft, hop, seconds = (size_in(file, key, *own) for key, own in _MEL_SIZES.items())
    mel = Mel(rate, bins, fft, hop, seconds * rate)
    if mel.window < fft + hop or mel.bins * mel.frames > _MOST_FEATURES:
        raise unsupported("chunk_length", seconds, PREPROCESSOR, OWN_FEATURES)
    return mel


def size_in(
    settings: dict[str, Any], key: str, default: int, taken: range, file: str = PREPROCESSOR
) -> int:
    if not isinstance(size := settings.get(key, default), int) or size not in taken:
        raise unsupported(key, size, file, OWN_FEATURES)
    return size


def convolutions(network: dict[str, Any]) -> list[tuple[int, int]]:
    """Give the kernel and the stride of each convolution that leads from samples to frames."""
    kernels, strides = network.get("conv_kernel", []), network.get("conv_stride", [])
    for key, sizes in (("conv_kernel", kernels), ("conv_stride", strides)):
        is_list = isinstance(sizes, list | tuple) and 0 < len(sizes) == len(kernels)
        if not is_list or not all(isinstance(each, int) and each > 0 for each in sizes):
            raise unsupported(key, sizes, MODEL_CONFIG)
    return list(zip(kernels, strides, strict=True))


def least_samples(network: dict[str, Any]) -> int:
    samples: int = network.get("squeeze_factor", 1)  # SEW pools so many frames into one
    for kernel, stride in reversed(convolutions(network)):
        samples = (samples - 1) * stride + kernel
    return samples

"""Whisper's features and transcripts, beside transformers' feature extractor and ``generate``."""

import inspect
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import transformers
from transformers.models.whisper import generation_whisper, tokenization_whisper
from transformers.pipelines.audio_utils import ffmpeg_read

from onnxtransform import Audio, Generate, OnnxTransformer
from onnxtransform._inputs.audio import extractor
from onnxtransform._inputs.audio.mel import Spectrogram
from onnxtransform._tasks.generation import configuration
from onnxtransform._tasks.transcripts.whisper import languages, settings
from tests.whisper_models import (
    END,
    GERMAN,
    LETTERS,
    NO_TIMESTAMPS,
    RATE,
    TRANSLATE,
    sounds,
    write_whisper_files,
)

ROWS = [sounds(each, seed) for seed, each in enumerate((0.01, 1, 1.04, 1.05, 2.3))]
FEW_WORDS = [each for each in range(NO_TIMESTAMPS) if each not in (*LETTERS[:9], END)]


def features_of(theirs, samples):
    """These are the arguments with which transformers' pipeline calls it."""
    whole = {"truncation": False, "padding": "longest"} if len(samples) > theirs.n_samples else {}
    return theirs(samples, sampling_rate=theirs.sampling_rate, return_tensors="pt", **whole)


def transcript(processor, model, samples, **stated):
    features = features_of(processor.feature_extractor, samples).input_features
    if features.shape[2] > processor.feature_extractor.nb_max_frames:
        stated["return_timestamps"] = True
    return processor.decode(model.generate(features, **stated)[0], skip_special_tokens=True)


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"feature_size": 128},
        {"sampling_rate": 22050, "n_fft": 512, "hop_length": 300, "chunk_length": 7},
    ],
    ids=str,
)
def test_features(own):
    """Their transform is in float32, which leaves some noise in the quietest features."""
    theirs = transformers.WhisperFeatureExtractor(**own)
    mel = extractor.extractor_of({"file": theirs.to_dict()})
    for samples in (sounds(0.001), sounds(4.3), sounds(30.005), sounds(47.7), np.zeros(99, "f")):
        expected = features_of(theirs, samples).input_features[0].numpy()
        ours = Spectrogram(mel, lambda samples=samples: [samples])
        assert ours.frames == expected.shape[1]
        for start in range(0, ours.frames, mel.frames - 2):
            part = expected[:, start : start + mel.frames]
            np.testing.assert_allclose(ours.window(start)[:, : part.shape[1]], part, atol=2e-4)


@pytest.mark.parametrize(
    ("saved", "stated"),
    [
        ({}, {}),
        ({"suppress_tokens": FEW_WORDS, "max_initial_timestamp_index": None}, {}),
        ({"suppress_tokens": None, "begin_suppress_tokens": None}, {"language": "french"}),
        ({"return_timestamps": True}, {"max_new_tokens": 9}),
        ({"language": "german", "task": "translate", "max_length": 7}, {}),
        ({"task": "translate", "repetition_penalty": 1.5, "no_repeat_ngram_size": 2}, {}),
        ({"forced_decoder_ids": None, "min_length": 12, "bad_words_ids": [LETTERS[3:5]]}, {}),
        (
            {
                **dict.fromkeys(["lang_to_id", "task_to_id"]),
                "is_multilingual": False,
                "forced_decoder_ids": [[1, NO_TIMESTAMPS]],
            },
            {},
        ),
    ],
    ids=lambda each: " ".join(each),
)
@pytest.mark.filterwarnings("ignore:The result is null in")
def test_transcripts_of_any_length(generator, tmp_path, saved, stated):
    """A random model seldom ends its text, so this asks for the column that marks such rows."""
    model, _, converted = generator("WhisperForConditionalGeneration")
    folder = write_whisper_files(shutil.copytree(converted, tmp_path / "model"), **saved)
    network = json.loads((folder / "config.json").read_text())
    network["forced_decoder_ids"] = [[1, GERMAN], [2, TRANSLATE], [3, NO_TIMESTAMPS]]
    (folder / "config.json").write_text(json.dumps(network))
    twin = type(model)(transformers.AutoConfig.from_pretrained(folder)).eval()
    twin.load_state_dict(model.state_dict())
    twin.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    expected = [transcript(processor, twin, samples, **stated) for samples in ROWS]
    assert len({*expected}) > 2

    source = Audio("clip", rate=RATE, language=stated.get("language"))
    asked = Generate(max_tokens=stated.get("max_new_tokens", 99))
    options = {"handle_missing": "propagate"} if "max_length" in saved else {"outputs": asked}
    result = OnnxTransformer(folder, inputs=source, **options).transform(
        pd.DataFrame({"clip": ROWS})
    )
    given = result.text.notna()
    assert given.all() or ("max_length" in saved and given.any())
    assert result.text[given].tolist() == np.array(expected, object)[given].tolist()


@pytest.mark.skipif(
    not (shutil.which("espeak-ng") and shutil.which("ffmpeg")) and not os.environ.get("CI"),
    reason="espeak-ng or ffmpeg is not on the PATH",
)
def test_whisper_tiny_on_speech():
    """The ONNX files are another exporter's, with a merged decoder."""
    counting = " ".join(f"This is sentence number {each} of the report." for each in range(1, 14))
    clips = [
        subprocess.check_output(["espeak-ng", "--stdout", "-v", voice, words])
        for voice, words in (("de", "Guten Morgen, das Wetter ist heute gut."), ("en", counting))
    ]
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    expected = [transcript(processor, model, ffmpeg_read(each, RATE)) for each in clips]
    assert "Morgen" in expected[0] and len(ffmpeg_read(clips[1], RATE)) > 31 * RATE
    step = OnnxTransformer("hf://Xenova/whisper-tiny", memory_limit="192MiB")
    assert step.fit_transform(pd.DataFrame({"clip": clips})).text.tolist() == expected


def test_each_setting_of_the_source_is_on_a_list():
    names = inspect.signature(transformers.WhisperFeatureExtractor.__init__).parameters
    assert [name for name in names if name not in extractor.MEL_KEYS] == ["self", "kwargs"]
    code = inspect.getsource(generation_whisper)
    read = {*re.findall(r'generation_config(?:\.|, ")([a-z]\w+)', code)} - {"json"}
    assert len(read) > 25
    assert {
        key for key in read if key not in settings.KEYS and key not in configuration.KEYS
    } == set()
    assert languages.CODES == tokenization_whisper.TO_LANGUAGE_CODE

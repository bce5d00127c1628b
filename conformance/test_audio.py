"""Decoding, transcripts and audio classes, beside transformers' pipelines."""

import inspect
import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
import transformers
from transformers.pipelines.audio_utils import ffmpeg_read

from onnxtransform import Audio, OnnxClassifier, OnnxTransformer
from onnxtransform._converter.converting import convert_folder
from onnxtransform._inputs.audio import extractor
from onnxtransform._source.places import Places
from onnxtransform._tasks.transcripts import vocabulary
from tests.audio_models import wav, write_json
from tests.helpers import assert_close, identity

pytestmark = pytest.mark.skipif(
    not (shutil.which("espeak-ng") and shutil.which("ffmpeg")) and not os.environ.get("CI"),
    reason="espeak-ng or ffmpeg is not on the PATH",
)
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETS'.,_", "[PAD]", "ch"]
IDS = {token: number for number, token in enumerate(TOKENS)}
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "vocab_size": len(TOKENS),
    "initializer_range": 0.5,
    "conv_dim": [8, 8],
    "conv_kernel": [30, 20],
    "conv_stride": [20, 16],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
TAGS = ["-metadata", "title=Café 模型"]
COVER = ["-i", "cover.png", "-map", "0", "-map", "1", "-c:v", "copy", "-disposition:v", "attached_pic"]  # fmt: skip
FILES = {
    "tags.wav": TAGS,
    "24 bits.wav": ["-c:a", "pcm_s24le", "-ar", "48000", "-ac", "2"],
    "float.wav": ["-c:a", "pcm_f32le", "-ar", "16000"],
    "telephone.wav": ["-c:a", "pcm_mulaw", "-ar", "8000"],
    "surround.wav": ["-ac", "6", "-rf64", "always"],
    "cover.flac": [*COVER, *TAGS, "-ar", "44100", "-ac", "2"],
    "cover.mp3": [*COVER, *TAGS, "-ar", "44100", "-ac", "2", "-write_id3v1", "1"],
    "variable.mp3": ["-q:a", "4", "-ar", "8000", "-write_xing", "0"],
    "vorbis.ogg": ["-c:a", "libvorbis", *TAGS],
    "voice.opus": ["-ac", "2"],
    "memo.m4a": [*COVER, "-movflags", "faststart"],
}


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """espeak-ng writes to a pipe here, and so leaves the length out of the header."""
    folder = tmp_path_factory.mktemp("speech")
    command = ["espeak-ng", "--stdout", "good morning to all of you"]
    (folder / "piped.wav").write_bytes(subprocess.check_output(command))
    PIL.Image.new("RGB", (64, 64), "red").save(folder / "cover.png")
    for name, options in FILES.items():
        command = ["ffmpeg", "-v", "error", "-i", "piped.wav", *options, name]
        subprocess.run(command, cwd=folder, check=True, stdin=subprocess.DEVNULL)
    return folder


@pytest.mark.parametrize("name", ["piped.wav", *FILES])
def test_files_as_users_save_them_give_the_pipelines_samples(speech, name):
    """Where a lossy file says how it was padded, FFmpeg's versions trim more or less of that."""
    step = OnnxTransformer(identity("float[N,T]"), inputs=Audio(0, rate=16000))
    ours = np.ravel(step.transform([str(speech / name)]))[0]
    theirs = ffmpeg_read((speech / name).read_bytes(), 16000)
    if name.endswith((".wav", ".flac")):
        assert_close(ours, theirs, 1e-5)
    else:
        assert abs(len(ours) - len(theirs)) < 1000
        shared = min(len(ours), len(theirs)) - 32
        assert_close(ours[:shared], theirs[:shared], 1e-4)


def converted(folder, kind, normalize=True, **settings):
    torch.manual_seed(0)
    kind(kind.config_class(**SMALL | settings)).save_pretrained(source := folder / "source")
    features = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    write_json(source, vocab=IDS)
    tokenizer = transformers.Wav2Vec2CTCTokenizer(source / "vocab.json")
    transformers.Wav2Vec2Processor(features, tokenizer).save_pretrained(source)
    (folder / "onnx form").mkdir()
    convert_folder(source, folder / "onnx form")
    return str(source), folder / "onnx form"


def test_transcripts_of_any_length(tmp_path, speech):
    source, folder = converted(tmp_path, transformers.Wav2Vec2ForCTC)
    random = np.random.default_rng(0)
    lengths = (410, 480_000, 480_001, 800_159, 800_161, 1_200_480)
    cells = [(speech / name).read_bytes() for name in ("piped.wav", "cover.flac", "telephone.wav")]
    cells += [random.standard_normal(each, np.float32) / 9 for each in lengths]
    cells += [random.standard_normal((2, 9000), np.float32), wav(random.uniform(-0.5, 0.5, 500_000), 8000)]  # fmt: skip
    pipeline = transformers.pipeline("automatic-speech-recognition", source, chunk_length_s=30)
    expected = [pipeline(each)["text"] for each in cells]
    assert len({*"".join(expected)}) > 4
    table = pd.DataFrame({"clip": pd.Series(cells, dtype=object)})
    step = OnnxTransformer(folder, inputs=Audio("clip", rate=16000))
    assert step.fit_transform(table).text.tolist() == expected


def test_classes(tmp_path, speech):
    settings = {"feat_extract_norm": "layer", "use_weighted_layer_sum": True, "num_labels": 3}
    kind = transformers.HubertForSequenceClassification
    source, folder = converted(tmp_path, kind, normalize=False, **settings)
    paths = [str(speech / name) for name in ("piped.wav", "24 bits.wav", "telephone.wav")]
    answers = transformers.pipeline("audio-classification", source)(paths)
    expected = [[e["score"] for e in sorted(row, key=lambda e: e["label"])] for row in answers]
    result = OnnxTransformer(folder).fit_transform(pd.DataFrame({"clip": paths}))
    assert result.label.tolist() == [row[0]["label"] for row in answers]
    assert_close(result.iloc[:, 1:], expected)
    assert_close(OnnxClassifier(folder).predict_proba(paths), expected)


def test_each_argument_of_the_source_is_on_a_list():
    for keys, kind in (
        (extractor.KEYS, transformers.Wav2Vec2FeatureExtractor),
        (vocabulary.KEYS, transformers.Wav2Vec2CTCTokenizer),
    ):
        names = inspect.signature(kind.__init__).parameters.keys() - {"self", "kwargs"}
        assert [name for name in names if name not in keys] == []


@pytest.mark.parametrize("family", extractor.FAMILIES)
def test_the_least_samples_give_a_frame(family):
    config = transformers.AutoConfig.for_model(family, **SMALL)
    model = transformers.AutoModelForCTC.from_config(config).eval()
    least = extractor.least_samples(config.to_dict())
    assert model(torch.ones(1, least)).logits.shape[1] >= 1
    with pytest.raises((RuntimeError, ValueError)):
        model(torch.ones(1, least - 1))


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {},
        {"tokenizer_config": {"do_lower_case": True, "clean_up_tokenization_spaces": True}},
        {"tokenizer_config": {"replace_word_delimiter_char": "-", "pad_token": "[PAD]"}},
        {"vocab": {" ": 0, "a": 1, "<pad>": 2, "<s>": 3, "</s>": 4, "<unk>": 5}, "tokenizer_config": {"word_delimiter_token": " "}},
        {"special_tokens_map": {"pad_token": {"content": "[PAD]"}, "unk_token": "ch"}},
        {"special_tokens_map": {"pad_token": "[PAD]"}, "tokenizer_config": {"added_tokens_decoder": {}}},
        {"added_tokens": {"<new>": len(TOKENS), "E": 5}},
        {"vocab": {"eng": {"x": 0}, "fra": IDS}, "tokenizer_config": {"target_lang": "fra"}},
    ],
    ids=json.dumps,
)  # fmt: skip
def test_tokens_are_spelled_as_the_tokenizer_does(tmp_path, files, saved_again):
    write_json(tmp_path, **{"vocab": IDS, **files})
    if saved_again:
        transformers.Wav2Vec2CTCTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    theirs = transformers.Wav2Vec2CTCTokenizer.from_pretrained(tmp_path)
    ours = vocabulary.Vocabulary.read(Places([tmp_path]), {})
    count = len(ours.tokens) + 3 * (ours.unknown is not None)  # or the task refuses further ids
    for ids in np.random.default_rng(0).integers(0, count, (20, 300)).tolist():
        assert ours.text(ids) == theirs.decode(ids)

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from onnxtransform import Audio, CastError, ModelError, OnnxTransformer, SchemaError
from onnxtransform._inputs.audio.mel import Changed, Mel, Spectrogram
from tests.audio_models import wav, write_json
from tests.helpers import identity, save
from tests.whisper_models import FEATURES, RATE, clip, plain_features, sounds

SMALL = {"feature_size": 80, "n_fft": 400, "hop_length": 160, "chunk_length": 2}
MEL = Mel(RATE, 80, 400, 160, 2 * RATE)


def encoder(folder, kind="float[N,8,20]", **settings):
    own = {"feature_extractor_type": "WhisperFeatureExtractor", **FEATURES, **settings}
    write_json(folder, preprocessor_config=own)
    return save(identity(kind), folder / "encoder_model.onnx")


def clips(*cells):
    return pd.DataFrame({"a": cells})


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("count", [1, 199, 16_400, 32_000, 32_159, 32_160, 48_200, 80_001])
def test_each_window_is_a_part_of_the_whole_spectrogram(bins, count):
    """The loudest sample is the last, and sets the floor of the first window."""
    samples = sounds(6)[:count] / 100
    samples[-1] = 1
    expected = plain_features(samples, **SMALL | {"feature_size": bins})
    spectrogram = Spectrogram(MEL._replace(bins=bins), lambda: [samples])
    assert (spectrogram.frames, spectrogram.is_long) == (expected.shape[1], count >= 32_160)
    for start in (0, 0, 2, 100, 199, 200, 402, 499):
        if start < spectrogram.frames:
            padded = np.pad(expected[:, start:], [(0, 0), (0, 200)])[:, :200]
            np.testing.assert_allclose(spectrogram.window(start), padded, atol=1e-6)


def test_the_bits_do_not_depend_on_how_the_samples_arrive():
    samples = sounds(3.3)
    whole, *others = (
        Spectrogram(MEL, lambda n=n: np.array_split(samples, n)).window(120) for n in (1, 7, 900)
    )
    assert all(np.array_equal(whole, each) for each in others)


def test_silence_and_huge_samples_have_finite_features():
    assert (Spectrogram(MEL, lambda: [np.zeros(9, "f")]).window(0) == -1.5).all()
    assert np.isfinite(Spectrogram(MEL, lambda: [np.full(9, 3e38, "f")]).window(0)).all()


def test_memory_does_not_grow_with_the_length():
    second, peaks = sounds(1), []
    for seconds in (5, 50):
        tracemalloc.start()
        spectrogram = Spectrogram(MEL, lambda n=seconds: (second.copy() for _ in range(n)))
        for start in range(0, spectrogram.frames, 170):
            spectrogram.window(start)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]
    assert peaks[1] < MEL.working_bytes + MEL.held_bytes + MEL.window_bytes + 2 * second.nbytes


@pytest.mark.parametrize("again", [sounds(2.5), sounds(3.5), 2 * sounds(3.2)], ids=len)
def test_a_recording_that_changes_between_its_readings_is_noticed(again):
    readings = iter([[sounds(3.2)], [again]])
    spectrogram = Spectrogram(MEL, lambda: next(readings))
    with pytest.raises(Changed):
        spectrogram.window(0), spectrogram.window(200)


def test_a_bare_encoder_gets_the_features(tmp_path):
    step = OnnxTransformer(encoder(tmp_path), inputs=Audio("a"), handle_missing="propagate")
    step = pickle.loads(pickle.dumps(step.fit(clips(clip(0.1)))))
    result = step.transform(clips(clip(0.3), None, clip(1.04), wav([]))).to_numpy()
    expected = [plain_features(sounds(each), **FEATURES).ravel() for each in (0.3, 1.04)]
    np.testing.assert_allclose(result[[0, 2]], expected, atol=1e-6)
    assert np.isnan(result[[1, 3]]).all()
    assert "8 log-mel features for 1 s" in str(step.plan_)


def test_a_bare_encoder_never_gets_only_the_start_of_a_recording(tmp_path):
    step = OnnxTransformer(encoder(tmp_path), inputs=Audio("a"))
    with pytest.raises(CastError, match=r"'a' has a recording of over 1 s in row 1"):
        step.fit_transform(clips(clip(1), clip(1.05)))


@pytest.mark.parametrize(
    "setting",
    [
        {"dither": 1e-4},
        {"padding_side": "left"},
        {"padding_value": 1.0},
        {"do_normalize": True},
        {"n_fft": 401},
        {"hop_length": 0},
        {"chunk_length": 0.5},
        {"feature_size": 10**9},
        {"preemphasis": 0.97},
    ],
    ids=str,
)
def test_other_settings_are_refused_by_name(tmp_path, setting):
    step = OnnxTransformer(encoder(tmp_path, **setting), inputs=Audio("a"))
    with pytest.raises(ModelError, match=f"{next(iter(setting))}.* in preprocessor_config.json"):
        step.fit(clips(clip(0.1)))


def test_the_input_has_to_take_the_features_and_no_language(tmp_path):
    with pytest.raises(SchemaError, match=r"shape \[rows, 8, 20\]"):
        OnnxTransformer(encoder(tmp_path, "float[N,9,20]"), inputs=Audio("a")).fit(clips(clip(1)))
    with pytest.raises(SchemaError, match="language='fr' is for Whisper's transcripts"):
        OnnxTransformer(encoder(tmp_path), inputs=Audio("a", language="fr")).fit(clips(clip(1)))

"""A tiny random Whisper as a folder, and the plainest way to compute its features and transcripts.

Its window lasts one second, and has 20 frames and 11 timestamps.
"""

import json
from dataclasses import dataclass

import numpy as np

from tests.audio_models import wav, write_json
from tests.language_models import PIECES, LanguageModel, tokenizer_json

RATE, FRAMES, POSITIONS = 16000, 20, 40
END, START, ENGLISH, FRENCH, GERMAN, TRANSLATE, TRANSCRIBE = range(200, 207)
NO_TIMESTAMPS, FIRST_TIME = 253, 254
LETTERS = [PIECES.index(bytes([each])) for each in b"abcdefghijklmnopqrstuvwxyz"]
FEATURES = {"feature_size": 8, "n_fft": 1600, "hop_length": 800, "chunk_length": 1}
GENERATION = {
    **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], END),
    "decoder_start_token_id": START,
    "no_timestamps_token_id": NO_TIMESTAMPS,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": ENGLISH, "<|fr|>": FRENCH, "<|de|>": GERMAN},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
    "suppress_tokens": [each for each in range(NO_TIMESTAMPS) if each not in (*LETTERS, END)],
    "begin_suppress_tokens": [LETTERS[0], END],
    "max_initial_timestamp_index": 2,
    "max_length": POSITIONS,
}


def write_whisper_files(folder, **generation):
    """Write all but config.json. A setting of None is left out."""
    markers = ["endoftext", "startoftranscript", "en", "fr", "de", "translate", "transcribe"]
    markers += [*map("unused {}".format, range(TRANSCRIBE + 1, NO_TIMESTAMPS)), "notimestamps"]
    markers += [f"{step / 50:.2f}" for step in range(len(PIECES) - FIRST_TIME)]
    tokenizer = json.loads(tokenizer_json())
    usual, vocabulary = tokenizer["added_tokens"][0], [*tokenizer["model"]["vocab"]][:END]
    vocabulary[:3] = "th", "the", "in"
    tokenizer["model"] |= {"vocab": {each: at for at, each in enumerate(vocabulary)}, "merges": []}
    tokenizer["added_tokens"] = [
        {**usual, "id": number, "content": f"<|{each}|>", "special": number < FIRST_TIME}
        for number, each in enumerate(markers, END)
    ]
    write_json(
        folder,
        tokenizer=tokenizer,
        tokenizer_config={"tokenizer_class": "WhisperTokenizer"},
        preprocessor_config={"feature_extractor_type": "WhisperFeatureExtractor", **FEATURES},
        generation_config={k: v for k, v in (GENERATION | generation).items() if v is not None},
    )
    return folder


def sounds(seconds, seed=0):
    """Tones of changing pitch and loudness, which a WAV file of floats holds exactly."""
    random, count = np.random.default_rng(seed), round(seconds * RATE)
    hertz, decades = (np.repeat(random.random(count // 1600 + 1), 1600)[:count] for _ in range(2))
    return np.float32(np.sin(np.cumsum(hertz**2) * 3) / 10 ** (3 * decades))


def clip(seconds, seed=0):
    return wav(sounds(seconds, seed), RATE, "<f4")


def plain_features(samples, feature_size=80, n_fft=400, hop_length=160, chunk_length=30):
    """Give the whole recording's spectrogram, from the formulas."""
    samples = np.pad(samples, (0, max(chunk_length * RATE - len(samples), 0)))
    padded, turns = np.pad(np.float64(samples), n_fft // 2, "reflect"), np.arange(n_fft) / n_fft
    starts = np.arange(len(samples) // hop_length) * hop_length
    frames = padded[starts[:, None] + np.arange(n_fft)] * np.sin(np.pi * turns) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), feature_size + 2)[:, None]
    corners = np.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    low, peak, high, hertz = corners[:-2], corners[1:-1], corners[2:], np.fft.rfftfreq(n_fft) * RATE
    filters = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
    powers = filters * 2 / (high - low) @ (abs(np.fft.rfft(frames)) ** 2).T
    decades = np.log10(powers.clip(1e-10))
    return (decades.clip(decades.max() - 8) + 4) / 4


@dataclass(frozen=True)
class Whisper(LanguageModel):
    source: str = "audio"
    width: int = 16
    layers: int = 1
    positions: int = POSITIONS
    frames: int = FRAMES
    end_bias: float = 1.5
    time_bias: float = -1.5

    def weight(self, name, *shape):
        if name != "head bias":  # the audio decides much of what is written
            return super().weight(name, *shape) * (4 if name.endswith("cross out") else 1)
        bias = np.zeros(self.vocabulary, np.float32)
        bias[END], bias[FIRST_TIME:] = self.end_bias, self.time_bias
        return bias

    def save(self, folder, form="cached", network=(), **generation):
        super().save(folder, form)
        config = {
            "architectures": ["WhisperForConditionalGeneration"],
            "model_type": "whisper",
            "is_encoder_decoder": True,
            "vocab_size": self.vocabulary,
            "max_target_positions": self.positions,
        }
        write_json(folder, config=config | dict(network))
        return write_whisper_files(folder, **generation)

    def language(self, samples):
        logits = self.logits([START], plain_features(samples, **FEATURES)[:, :FRAMES])[0]
        return ENGLISH + int(logits[ENGLISH : GERMAN + 1].argmax())

    def transcript(self, samples, opening=None, most=POSITIONS):
        """Give the text, whether nothing was cut from it, and each window's first frame."""
        features = plain_features(samples, **FEATURES)
        is_long, total = features.shape[1] > FRAMES, features.shape[1]
        opening = [self.language(samples), TRANSCRIBE] if opening is None else opening
        opening = [START, *opening, *[NO_TIMESTAMPS] * (not is_long)]
        features, text, complete, starts = np.pad(features, [(0, 0), (0, FRAMES)]), [], True, [0]
        while starts[-1] < total:
            window, new, ended = features[:, starts[-1] :][:, :FRAMES], [], False
            while not ended and len(new) < min(most, self.positions - len(opening)):
                token = _next_token(self.logits([*opening, *new], window)[-1], new, is_long)
                new += [] if (ended := token == END) else [token]
            kinds = "".join("T" if each >= FIRST_TIME else "w" for each in new)
            last = -1 if kinds.endswith("wT") else kinds.rfind("TT")
            if last >= 0 and new[last] > FIRST_TIME:
                text += new[:last]
                starts.append(starts[-1] + 2 * (new[last] - FIRST_TIME))
            else:
                text, complete = text + new, complete and ended
                starts.append(starts[-1] + FRAMES)
        return b"".join(PIECES[each] for each in text if each < END).decode(), complete, starts[:-1]


def _next_token(logits, new, timed):
    words = {*LETTERS, END, NO_TIMESTAMPS} - ({LETTERS[0], END} if not new else set())
    times, seen = set(range(FIRST_TIME, len(logits))), [t for t in new if t >= FIRST_TIME]
    if timed:
        words.discard(NO_TIMESTAMPS)
        if not new:
            words, times = set(), {t for t in times if t <= FIRST_TIME + 2}
        elif new[-1] < FIRST_TIME:
            times = {t for t in times if t > seen[-1]}
        elif new[1:] and new[-2] < FIRST_TIME:
            words, times = {END}, {t for t in times if t >= seen[-1]}
        else:
            times = set()
        if sum(np.exp(logits[[*times]])) > max(np.exp(logits[[*words]]), default=0):
            words = set()
    return max(sorted(words | times), key=logits.__getitem__)

"""Audio files written in code, and tiny models of speech whose answers can be read off the samples."""

import io
import json
import struct

import av
import numpy as np

from tests.helpers import model, save

RATE, FRAME = 1000, 10
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C"]
SPELLING = "_[]? ABC"
"""One character for each token, in which a test writes what is said in each frame."""


def tone(seconds=1.0, rate=16000, hertz=440):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate) / 2


def wav(samples, rate=16000, kind="<i2", size=None, before=b"", after=b""):
    """``samples`` run from -1 to 1, with any channels last. ``size`` is what the header claims."""
    samples = np.asarray(samples).reshape(len(samples), -1 if len(samples) else 1)
    width, channels, is_float = int(kind[-1]), samples.shape[1], "f" in kind
    if is_float:
        data = samples.astype(kind).tobytes()
    else:
        whole = np.round(samples * 2 ** (8 * width - 1)).astype("<i8") + 128 * (width == 1)
        data = whole.reshape(-1, 1).view(np.uint8)[:, :width].tobytes()
    block = width * channels
    form = struct.pack("<HHIIHH", 3 if is_float else 1, channels, rate, rate * block, block, 8 * width)  # fmt: skip
    head = b"data" + struct.pack("<I", len(data) if size is None else size)
    return chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", form) + before + head + data + after)


def chunk(name, data):
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2 * (name != b"RIFF"))


def encoded(samples, format, codec, rate=16000, **options):
    file = io.BytesIO()
    with av.open(file, "w", format, options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def write_json(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def save_extractor(folder, proto, architecture="Wav2Vec2Model", network=(), **settings):
    save(proto, folder / "model.onnx")
    own = {"model_type": "wav2vec2", "conv_kernel": [FRAME], "conv_stride": [FRAME]}
    write_json(
        folder,
        config={"architectures": [architecture], **own, **dict(network)},
        preprocessor_config={"sampling_rate": RATE, "do_normalize": False, **settings},
    )
    return folder


def save_speller(folder, network=(), **tokenizer):
    """A CTC model whose token for a frame is ten times the frame's mean."""
    levels = np.arange(len(TOKENS), dtype="f") / 10
    proto = model(
        f"""(float[N,T] input_values) => (float[N,F,{len(TOKENS)}] logits) {{
            x = Unsqueeze(input_values, one) c = Conv<strides=[{FRAME}]>(x, w, b)
            d = Abs(c) n = Neg(d) logits = Transpose<perm=[0,2,1]>(n) }}""",
        one=[1],
        w=np.full((len(TOKENS), 1, FRAME), 1 / FRAME, "f"),
        b=-levels,
    )
    save_extractor(folder, proto, "Wav2Vec2ForCTC", network)
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    write_json(folder, vocab=vocabulary, tokenizer_config=tokenizer)
    return folder


def spoken(frames):
    return np.repeat([SPELLING.index(each) / 10 for each in frames], FRAME)


def recording(frames):
    return wav(spoken(frames), RATE)

"""Transcripts, from files of speech that espeak-ng makes. The pipeline also needs ffmpeg."""

import atexit
import os
import shutil
import subprocess
import tempfile

import pandas as pd

from benchmarks.tasks import prose
from benchmarks.tasks.case import Case
from onnxtransform import OnnxTransformer

WAV2VEC2 = "facebook/wav2vec2-base-960h"


def clips(rows, rate=None):
    """Without a rate they have espeak-ng's own, which the reader must change."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    paths = [os.path.join(folder, f"{row}.wav") for row in range(rows)]
    for path, sentence in zip(paths, prose.sentences(rows), strict=True):
        subprocess.run(["espeak-ng", "-w", path, "--stdin"], input=sentence.encode(), check=True)
        if rate:
            os.rename(path, spoken := os.path.join(folder, "spoken.wav"))
            resample = ["ffmpeg", "-v", "error", "-i", spoken, "-ar", str(rate), path]
            subprocess.run(resample, check=True)
    return pd.DataFrame({"clip": paths})


def _pipeline():
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", WAV2VEC2, device="cpu")
    return lambda table, size: pipeline(list(table["clip"]), batch_size=size)


def _texts_differ(ours, theirs):
    assert list(ours.text) == [each["text"] for each in theirs]
    return 0.0


CASES = [
    Case(
        name="transcripts, wav2vec2",
        table=clips,
        rows=10,
        quick_rows=2,
        ours=OnnxTransformer(f"hf://{WAV2VEC2}"),
        source=_pipeline,
        difference=_texts_differ,
        # In a larger batch the pipeline pads, which is slower and changes this model's transcripts.
        batch_sizes=(1,),
    )
]

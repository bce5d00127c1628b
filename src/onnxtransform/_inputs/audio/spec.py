"""The source that decodes audio."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source


@public
@dataclass(frozen=True, repr=False)
class Audio(Source):
    """Feed a column of recordings to a model, as samples or as log-mel features.

    A recording is decoded, mixed to one channel and resampled. The model's feature extractor gives
    the rate, and says whether the samples are normalized, or turned into Whisper's features. This
    needs the ``audio`` extra. See :ref:`Audio <audio>`.

    Parameters
    ----------
    column : str or int
        The column. A cell is a local path or the bytes of a WAV, FLAC, MP3, Ogg or M4A file, an
        array of floats, or a struct: of ``bytes`` and ``path``, or of ``array`` and
        ``sampling_rate``.
    rate : int, default=None
        The samples a second in cells that are arrays. Files and structs have a rate of their own.
        For an ONNX file with no feature extractor beside it, this is also the rate that is fed.
    language : str, default=None
        The language that is spoken, such as ``"fr"`` or ``"french"``, for Whisper's transcripts. By
        default it is the one that the model's configuration names, or else it is detected for each
        row.

    See Also
    --------
    Image : Feed a column of images as pixels.
    Output : Pool a sequence of vectors.

    Examples
    --------
    This model gives the greatest sample.

    >>> import numpy as np
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import Audio, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 17]>
    ...     g (float[N, T] samples) => (float[N, 1] peak) { peak = ReduceMax<axes=[1]>(samples) }
    ... ''')
    >>> tone = np.sin(np.arange(8000) * np.pi / 10)
    >>> step = OnnxTransformer(model, inputs=Audio("clip", rate=8000))
    >>> step.fit_transform(pd.DataFrame({"clip": [tone / 2, tone[:100] / 4]}))
       peak
    0  0.50
    1  0.25
    """

    column: Hashable
    _: KW_ONLY
    rate: int | None = None
    language: str | None = None


class Windows(NamedTuple):
    """How a long recording is cut. Both figures count samples at the model's rate."""

    length: int
    context: int
    """So many samples at each inner end of a window count in its neighbour instead."""


@dataclass(frozen=True, repr=False, kw_only=True)
class WindowedAudio(Audio):
    """A task that can join the results of windows puts this in place of the user's source."""

    windows: Windows


@dataclass(frozen=True, repr=False)
class WholeAudio(Audio):
    """A task that chooses its own windows of features puts this in place of the user's source."""

"""What users write in ``inputs`` and ``outputs`` when a name is not enough."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from onnxtransform._core.errors import short
from onnxtransform._platform.paths import paths_as_text, with_paths


class Spec:
    """Shows only the options that were set."""

    def __repr__(self) -> str:
        first, *options = fields(self)  # type: ignore[arg-type]
        shown = [short(getattr(self, first.name))]
        for option in options:
            value = getattr(self, option.name)
            if type(value) is not type(option.default) or value != option.default:
                shown.append(f"{option.name}={short(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Input(Spec):
    """Columns for a model input, with options.

    Parameters
    ----------
    columns : column or list of columns
        Names, or positions for arrays.
    shape : tuple, optional
        One row's shape. ``None`` or -1 leaves an axis free.
    row_axis : int or None, default=0
        Where rows go, or ``None`` if the input has no such axis. The default gives way to the
        batch axis of a recurrent operator that the input feeds.
    fill : scalar, optional
        Replaces nulls and NaN.
    categories : dict, optional
        ``{column: values in training order}``. The model gets each value's position.
    unknown : number, optional
        The code for a value that ``categories`` lacks. By default that is an error.
    pad : scalar, optional
        Right-pads rows of unequal length. Without it only rows of equal shape share a batch.
    mask : str, optional
        The model input that gets 1 for real positions and 0 for padding.
    column_axis : int, optional
        The axis of one row's shape along which several columns of lists are joined, where more
        than one would fit.
    """

    columns: Hashable | Sequence[Hashable]
    _: KW_ONLY
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
    fill: Any = None
    categories: Mapping[Hashable, Sequence[Any]] | None = None
    unknown: float | None = None
    pad: Any = None
    mask: str | None = None
    column_axis: int | None = None


@dataclass(frozen=True, repr=False)
class Constant(Spec):
    """The same value for every run: a threshold, or an overridable initializer.

    Parameters
    ----------
    value : scalar or array-like
    row_axis : int, optional
        Repeat the value once per row along this new axis, as for an initial state.
    """

    value: Any
    _: KW_ONLY
    row_axis: int | None = None


@dataclass(frozen=True, repr=False)
class Text(Spec):
    """A column of text, tokenized into ids and whatever mask, type ids and positions go with them.

    Parameters
    ----------
    column : column, or a pair of columns
        A pair feeds a cross-encoder.
    tokenizer : path, str or tokenizer, optional
        A ``tokenizer.json``, a folder with that or a ``vocab.txt``, a Hugging Face name such as
        ``"owner/repo"``, or an object of tokenizers or transformers. By default it is looked for
        in the model's folder, and then in the one above.
    max_length : int, optional
        Longer texts are cut to this many tokens, with a warning. By default it comes from
        ``sentence_bert_config.json``, or else from ``tokenizer_config.json``.
    prompt : str, optional
        Text to put before each cell, or the name of a prompt in the model's configuration.
    overflow : {"truncate", "chunk", "error"}, default="truncate"
        For a text of more than ``max_length`` tokens. "chunk" runs it in overlapping windows, and
        pools over all of its tokens.
    """

    column: Hashable | Sequence[Hashable]
    _: KW_ONLY
    tokenizer: Any = None
    max_length: int | None = None
    prompt: str | None = None
    overflow: str = "truncate"

    def __getstate__(self) -> dict[str, Any]:
        return paths_as_text(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_paths(state))


@dataclass(frozen=True, repr=False)
class Image(Spec):
    """A column of paths, encoded bytes, PIL images or arrays, laid out as the input declares.

    The order is: EXIF rotation, resize, centre crop, scale, mean and std.

    Parameters
    ----------
    column : column
    size : (height, width) or int, optional
        An int is the length of the shorter side. By default, the input's size.
    crop : (height, width) or int, optional
    scale : float, default=1/255
        Multiplies the pixels, which run from 0 to 255. An integer input gets them unscaled.
    mean, std : float or one per channel, optional
        In the order of ``channels``.
    channels : {"RGB", "BGR", "RGBA", "L"}, default="RGB"
        "L" is grey.
    resample : {"bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"}, default="bilinear"
    """

    column: Hashable
    _: KW_ONLY
    size: int | Sequence[int] | None = None
    crop: int | Sequence[int] | None = None
    scale: float = 1 / 255
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    channels: str = "RGB"
    resample: str = "bilinear"


@dataclass(frozen=True, repr=False)
class Output(Spec):
    """A tensor to return, with options.

    Parameters
    ----------
    tensor : str
        A graph output, or any tensor inside the graph.
    pool : {"mean", "max", "first", "last", "log_likelihood"}, optional
        Reduces the tensor over a row's real tokens, or over its pixels. "log_likelihood" is for a
        decoder's logits, and gives the mean log-probability of the row's own next tokens.
    take : list, optional
        After ``pool``, keeps these positions of the last axis. They are integers or, with a
        :class:`Text`, words that are single tokens.
    apply : {"softmax", "log_softmax", "sigmoid", "argmax", "normalize"}, optional
        Runs after those two, along the last axis. "normalize" scales to unit length.
    shape : tuple, optional
        One row's shape, after all three. The tensor is reshaped to it.
    row_axis : int or None, default=0
        The axis that runs over rows. With ``None`` the whole tensor is one row's cell.
    """

    tensor: str
    _: KW_ONLY
    pool: str | None = None
    apply: str | None = None
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
    take: Sequence[int | str] | None = None

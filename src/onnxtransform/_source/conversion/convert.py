"""Turn a pretrained model into a folder that works by name."""

import os
from pathlib import Path

from onnxtransform._core.errors import ModelError, check_choice
from onnxtransform._core.public import public
from onnxtransform._source.conversion import folders
from onnxtransform._source.conversion.sources import Source


@public
def convert(
    model: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    weights: str | None = None,
) -> Path:
    """Convert a pretrained model into a folder that works by name.

    A child process exports the model, and compares the result with the source on ragged, padded
    and long inputs. The folder also gets all of the source's configuration. Converting needs the
    extra ``convert``, but the folder needs neither torch nor transformers. See
    :ref:`Converting models <convert#converting-models>`.

    Parameters
    ----------
    model : str or path-like
        A model of transformers, sentence-transformers or timm with weights in safetensors, as a
        folder or as ``hf://owner/repo[@revision]``.
    destination : str or path-like
        The folder to write, which must be new or empty. If it holds this very conversion already,
        there is nothing to do.
    weights : {"float16", "int8", "int4"}, default=None
        A smaller type to store the weights in, as in :func:`compress`. This is lossy. By default
        they are float32.

    Returns
    -------
    pathlib.Path
        The path of the folder.

    Raises
    ------
    ModelError
        If the model cannot be converted, the result differs from the source, or the folder cannot
        be written. Nothing is left behind.

    See Also
    --------
    OnnxTransformer : Converts a name that has no ONNX file by itself, into the user's cache.
    compress : Store an ONNX model's weights in a smaller type.

    Examples
    --------
    >>> from onnxtransform import OnnxTransformer, convert
    >>> folder = convert("hf://intfloat/e5-small-v2", "e5", weights="int8")  # doctest: +SKIP
    >>> OnnxTransformer(folder).transform(["query: a great film"]).shape  # doctest: +SKIP
    (1, 384)
    """
    check_choice("weights", weights, (None, "float16", "int8", "int4"))
    source, target = Source.of(model), Path(destination).expanduser()
    source.check(repr(source.name))
    key, real = source.key(), target.resolve()
    if not folders.is_conversion(real, key, weights):
        with folders.writing_to(target):
            is_taken = real.exists() and (not real.is_dir() or any(real.iterdir()))
        if is_taken or real == Path.cwd():  # a shell would stay in the folder that was replaced
            problem = "exists already" if is_taken else "is the working folder"
            raise ModelError(
                f"The destination {str(real)!r} {problem}, and is never replaced.",
                "choose a new folder.",
            )
        folders.check_libraries(repr(source.name))
        folders.write_conversion(source, key, real, weights)
    return target

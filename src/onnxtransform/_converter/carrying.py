"""Carry the source's configuration and its tokenizer into the converted folder."""

import shutil

from onnxtransform._converter.checkpoint import TOKENIZER, Checkpoint
from onnxtransform._converter.texts import TEXTS
from onnxtransform._core.errors import ModelError
from onnxtransform._inputs.text.configuration.files import read_tokenizer
from onnxtransform._inputs.text.tokenizer import Tokenizer
from onnxtransform._source.conversion.sources import WEIGHTS, Source
from onnxtransform._source.originals import Original
from onnxtransform._source.places import Places


def copy_configuration(checkpoint: Checkpoint) -> None:
    """The weights of a module behind the transformer count as configuration."""
    for name in Source.of(checkpoint.root).files():
        path, copy = checkpoint.root / name, checkpoint.destination / name
        if WEIGHTS not in name or path.parent != checkpoint.folder:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def carry_tokenizer(checkpoint: Checkpoint) -> None:
    """Older models have only a vocabulary, from which transformers builds the tokenizer."""
    if "tokenizer" not in vars(checkpoint) or not checkpoint.tokenizer.is_fast:
        return
    folder = checkpoint.destination / checkpoint.folder.relative_to(checkpoint.root)
    if not (folder / TOKENIZER).exists():
        backend = checkpoint.tokenizer.backend_tokenizer
        backend.no_truncation()  # it keeps the settings of the last call
        backend.no_padding()
        (folder / TOKENIZER).write_text(backend.to_str(), "utf-8")
    try:
        ours = Tokenizer(read_tokenizer(None, Places([folder]), Original(Places([]))))
    except ModelError:
        return  # a fit refuses it in the same way, and says how to use the graph all the same
    for texts in (*zip(TEXTS), TEXTS[:2]):
        found, expected = ours.encode(texts, None)[0].ids.tolist(), checkpoint.tokenizer(*texts)
        if found != expected["input_ids"]:
            raise ModelError(
                f"Its tokenizer's files give the ids {found} for {texts}, where transformers gives "
                f"{expected['input_ids']}.",
                "load the tokenizer with transformers, and save it with save_pretrained() into a "
                "copy of the model's folder.",
            )

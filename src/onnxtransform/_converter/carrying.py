"""Carry the source's configuration into the converted folder."""

import shutil

from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._source.conversion.sources import configuration_files

_TOKENIZER = "tokenizer.json"


def copy_configuration(checkpoint: Checkpoint) -> None:
    for name in configuration_files(checkpoint.root):
        (checkpoint.destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(checkpoint.root / name, checkpoint.destination / name)


def complete_tokenizer(checkpoint: Checkpoint) -> None:
    """Older models have only a vocabulary, from which transformers builds the tokenizer."""
    folder = checkpoint.destination / checkpoint.folder.relative_to(checkpoint.root)
    is_used = "tokenizer" in vars(checkpoint)
    if is_used and checkpoint.tokenizer.is_fast and not (folder / _TOKENIZER).exists():
        backend = checkpoint.tokenizer.backend_tokenizer
        backend.no_truncation()  # it keeps that of the last call
        backend.save(str(folder / _TOKENIZER))

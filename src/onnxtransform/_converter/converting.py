"""One conversion, from the source's folder to a checked one."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from onnxtransform._converter.carrying import complete_tokenizer, copy_configuration
from onnxtransform._converter.checking import check_graph
from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.exporting import write_graph
from onnxtransform._converter.registry import family_of


def convert_folder(
    source: Path,
    destination: Path,
    weights: str | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> dict[str, float]:
    """Give each graph's largest difference from the source. ``report`` hears of each stage."""
    transformers.logging.disable_progress_bar()
    destination.mkdir(parents=True, exist_ok=True)
    checkpoint, differences = Checkpoint(source, destination), {}
    family = family_of(checkpoint)
    report("loading")
    copy_configuration(checkpoint)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for export in family.exports(checkpoint):
            report(f"exporting {export.file}")
            path = write_graph(export, destination)
            report(f"checking {export.file}")
            differences[export.file] = check_graph(export, path)
    complete_tokenizer(checkpoint)
    return differences

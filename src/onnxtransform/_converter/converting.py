"""One conversion, from the source's folder to a checked one."""

import math
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import torch
import transformers

from onnxtransform._converter.carrying import carry_tokenizer, copy_configuration
from onnxtransform._converter.checking import check_graph
from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.exporting import write_graph
from onnxtransform._converter.family import Export
from onnxtransform._converter.registry import family_of
from onnxtransform._inputs.text.configuration.positions import position_count
from onnxtransform._source.compress import compress
from onnxtransform._source.conversion.child import Report


def convert_folder(
    source: Path, destination: Path, weights: str | None = None, report: Report = lambda _: None
) -> dict[str, float]:
    """Give each graph's largest difference from the source. ``report`` hears of each stage."""
    transformers.logging.disable_progress_bar()
    destination.mkdir(parents=True, exist_ok=True)
    checkpoint, differences = Checkpoint(source, destination), {}
    family = family_of(checkpoint)
    copy_configuration(checkpoint)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for export in family.exports(checkpoint):
            differences[export.file] = _convert_graph(export, checkpoint, weights, report)
    carry_tokenizer(checkpoint)
    return differences


def _convert_graph(
    export: Export, checkpoint: Checkpoint, weights: str | None, report: Report
) -> float:
    """The check is made in float32. Smaller weights must only keep the results finite."""
    with tempfile.TemporaryDirectory(dir=checkpoint.destination) as scratch:
        report(f"exporting {export.file}")
        folder = Path(scratch) if weights else checkpoint.destination
        path = write_graph(export, folder, position_count(checkpoint.config, None))
        report(f"checking {export.file}")
        if not weights:
            return check_graph(export, path)
        export = replace(export, cases=list(export.cases))
        check_graph(export, path)
        report(f"compressing {export.file}")
        small = compress(path, checkpoint.destination / export.file, weights=weights)
        return check_graph(export, small, math.inf)

"""What ``plan_`` says of contributions: what they sum to, and what they are taken over."""

from onnxtransform._core.errors import counted, listing
from onnxtransform._tasks.contributions.explainer import Explainer
from onnxtransform._tasks.contributions.sums import TreePart


def facts_of(
    name: str, explainer: Explainer, target: int | None, background: str | None
) -> list[tuple[str, str, str]]:
    """Give rows for the table of settings: each has a subject, a value and its source."""
    sums, classes, columns = explainer.sums, explainer.classes, explainer.columns
    source = "the metadata" if explainer.is_recorded else "the graph"
    if classes is None:
        whose = f" of target {target}" if len(sums.bias) > 1 else ""
    else:
        whose = (
            " of each row's predicted class" if target is None else f" of class {classes[target]!r}"
        )
    over = counted(columns.from_table, "column") + " of X"
    if others := columns.names[columns.from_table : -1]:
        over += f", and the features {listing(others, 4)}"
    kinds = {"covers" if isinstance(part, TreePart) else "means" for part in sums.parts}
    return [
        (f"{name}: sum", f"the {sums.sums_to}{whose}", source),
        (f"{name}: taken over", over, source),
        (f"{name}: reference", " and ".join(sorted(kinds)), background or "the model's file"),
    ]

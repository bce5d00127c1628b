"""Objects that show as a few small tables, in a terminal and in a notebook."""

from collections.abc import Sequence
from typing import NamedTuple


class Section(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Report:
    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(_text(section) for section in self._sections() if section.rows)

    def _repr_html_(self) -> str:
        return "".join(_html(section) for section in self._sections() if section.rows)


def printable(cell: object) -> str:
    """Names come from a model file, so control characters must not reach a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def _text(section: Section) -> str:
    rows = [[printable(cell) for cell in row] for row in [section.header, *section.rows] if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([section.title, *lines])


def _html(section: Section) -> str:
    import html

    def row_html(tag: str, cells: Sequence[object]) -> str:
        opening = f'<{tag} style="text-align:left;padding:2px 16px 2px 0">'
        inner = "".join(f"{opening}{html.escape(printable(cell))}</{tag}>" for cell in cells)
        return f"<tr>{inner}</tr>" if cells else ""

    body = "".join(row_html("td", row) for row in section.rows)
    return (
        f'<p style="margin:12px 0 2px"><b>{section.title}</b></p>'
        f'<table style="margin-left:16px"><thead>{row_html("th", section.header)}</thead>'
        f"<tbody>{body}</tbody></table>"
    )

"""Check the sniffer's header against the first rows. A wrong one loses, adds or splits rows."""

import argparse
import itertools
import re
from pathlib import Path
from typing import NoReturn

from onnxtransform._cli.csv_faults import Splitter
from onnxtransform._cli.specs import columns_named
from onnxtransform._core.errors import OnnxTransformError, counted, short
from onnxtransform._core.message import command
from onnxtransform._core.notices import warn

MOST_TITLE_LINES = 5
_MOST_WORDS_IN_A_NAME = 4
_NUMBER = re.compile(r"\s*[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?\s*").fullmatch
_NULL = re.compile(r"\s*(#?n/?a|<na>|nan|null|none|[?-])\s*", re.IGNORECASE).fullmatch


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column\d+", name))  # as DuckDB calls them


def padded_title(rows: list[str], separator: str) -> int:
    """How many of the first rows have nothing past their first cell, as a spreadsheet's title."""
    title = re.compile(
        rf'(?:"(?:[^"]|"")*"|[^{re.escape(separator)}]*)(?:{re.escape(separator)} ?)*'
    )
    return len([*itertools.takewhile(title.fullmatch, rows)])


def is_spaced(header: list[str], separator: str) -> bool:
    """Only the header can show that a space after each separator is no part of the cell."""
    names = re.sub(r'"[^"]*"', "name", "".join(header)).split(separator)
    return len(names) > 1 and all(name.startswith(" ") for name in names[1:])


def _named_by_flags(flags: argparse.Namespace) -> list[str]:
    named = [*getattr(flags, "keep", ()), *columns_named(getattr(flags, "inputs", None))]
    return [*map(str, named)]


def as_spelt(header: list[str], flags: argparse.Namespace) -> list[str]:
    """A column that a flag names in another letter case takes the flag's spelling."""
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(_named_by_flags(flags)):
        spellings.setdefault(name.casefold(), []).append(name)
    names = []
    for name in header:
        own = [
            each
            for each in spellings.get(name.casefold(), ())
            if each == name or each not in header
        ]
        if own[1:]:
            cause = f"The flags name the column {name!r} both as {own[0]!r} and as {own[1]!r}."
            raise OnnxTransformError(cause, "spell it the same way everywhere.")
        names.append(own[0] if own else name)
    return names


def refuse_guesses(
    path: Path,
    flags: argparse.Namespace,
    names: list[str],
    separator: str,
    skipped: int,
    first_rows: list[str],
) -> None:
    def refuse(problem: str, hint: str) -> NoReturn:
        raise OnnxTransformError(f"{str(path)!r} {problem}.", hint)

    unnamed, rows = [*map(is_unnamed, names)], [*map(Splitter(separator).split, first_rows)]
    if not path.stat().st_size:
        refuse("is empty", "check the path of INPUT.")
    if not flags.separator and separator == flags.decimal:
        hint = f"pass --separator, such as {command(';')}."
        refuse("may have commas both in and between its numbers", hint)
    if not flags.separator and not names[1:] and _has_separator(names[0], first_rows[skipped:]):
        refuse("has rows of unequal length, or one column", "pass --separator to see which row.")
    if flags.skip_rows is None and any(map(any, rows[:skipped])):
        is_data = any(
            any(row[1:]) and any(_NUMBER(cell or "") for cell in row) for row in rows[:skipped]
        )
        is_title = not (all(unnamed) or is_data or skipped > MOST_TITLE_LINES)
        if not is_title or not _is_surely_a_header(names, rows[skipped + 1 :], flags):
            refuse(
                f"has {counted(skipped, 'line')} with other columns than the lines that follow",
                f"give all rows the same columns, or pass --skip-rows {skipped} if those are no "
                "data. If a cell holds the separator, put it in quotes.",
            )
    if flags.header is None and all(unnamed):
        refuse(
            "has no line that looks like a header",
            "pass --no-header if it has none, or --header if its first line is one. If it is not "
            f"separated by {separator!r}, pass --separator.",
        )
    if flags.header is None and unnamed[1:] and all(unnamed[1:]):
        refuse(
            f"has a header that names only {names[0]!r}, so it may be a title",
            "pass --skip-rows with the number of lines above the real header, or else --header.",
        )
    below = rows[skipped + 1 :]
    is_in_doubt = flags.header is None and not _is_surely_a_header(names, below, flags)
    if is_in_doubt and (value := _name_like_a_value(names, below)):
        refuse(
            f"has {short(value)} in its first line, which may be a value and not a column's name",
            "pass --header if that line names the columns, or else --no-header.",
        )
    if flags.skip_rows is None and any(map(any, rows[:skipped])):
        warn(f"Skipped {counted(skipped, 'line')} above the header.")


def _has_separator(name: str, rows: list[str]) -> bool:
    """Whether the only column is so because the sniffer found no separator that all rows share."""
    unquoted = [row for row in rows[1:] if row.strip() and '"' not in row]
    return bool(re.search("[,;\t]", name)) or any(
        len(unquoted) > 2 and all(each in row for row in unquoted) for each in ";\t"
    )


def _is_surely_a_header(
    names: list[str], below: list[list[str | None]], flags: argparse.Namespace
) -> bool:
    """The user has named one of its columns, or it has a word above a column of numbers."""
    if {*map(str.casefold, names)} & {*map(str.casefold, _named_by_flags(flags))}:
        return True
    for name, cells in zip(names, _columns(below), strict=False):
        is_word = not (_NUMBER(name) or _NULL(name) or is_unnamed(name))
        if is_word and 2 * sum(bool(_NUMBER(cell)) for cell in cells) > len(cells):
            return True
    return False


def _name_like_a_value(names: list[str], below: list[list[str | None]]) -> str | None:
    """Find a name that is a sentence, a file, an address, a null, or like the cells below it."""
    for name, cells in zip(
        names, itertools.chain(_columns(below), itertools.repeat([])), strict=False
    ):
        is_sentence = len(name.split()) > _MOST_WORDS_IN_A_NAME or name.endswith("!")
        is_file = re.search(r"\.(jpe?g|png|gif|bmp|tiff?|webp)$|://|\w@\w+\.", name, re.IGNORECASE)
        if is_sentence or is_file or _NULL(name) or name in cells or _is_like(name, cells):
            return name
    return None


def _is_like(name: str, cells: list[str]) -> bool:
    """Whether the name has digits, and differs from all its cells in nothing but those."""
    forms = {re.sub("[0-9]+", "0", each) for each in (name, *cells)}
    return bool(cells) and len(forms) == 1 and "0" in forms.pop()


def _columns(rows: list[list[str | None]]) -> list[list[str]]:
    return [[*filter(None, cells)] for cells in itertools.zip_longest(*rows)]

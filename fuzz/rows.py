"""Score a few rows in one native call: odd rows in real programs, and programs that are nearly right."""

import functools
import sys
from pathlib import Path
from random import Random

import numpy as np

from fuzz.native import DTYPES, REFUSALS, Arguments
from onnxtransform import Contributions, OnnxTransformer, _native
from onnxtransform._engine import row_program
from tests.engine.rows import ODD_CELLS, bits, check_like_the_general_path, fitted_export, odd_table
from tests.tasks.contributions.cases import PEOPLE, boosted

EXPORTS = (
    *("columns, XGBoost", "columns, logistic", "columns, forest", "columns alone"),
    *("scaler, logistic of three classes", "scaler, MLP", "scaler, ridge"),
)
WORDS = ["Oslo", "Köln", "", "1"]


@functools.cache
def estimators() -> list:
    found = [(kind(proto).fit(X), X) for kind, proto, X in map(fitted_export, EXPORTS)]
    return [*found, (OnnxTransformer(boosted(3)[0], outputs=Contributions()).fit(PEOPLE), PEOPLE)]


@functools.cache
def programs() -> list:
    """The arguments of each estimator's program, and its rows."""
    found, fitted, real = [], estimators(), _native.RowProgram
    _native.RowProgram = lambda *arguments: arguments
    try:
        for estimator, X in fitted:
            engine = estimator._engine()
            parts = engine.prepared, engine.schema, engine._layout, engine.executor
            found.append((row_program.compile_rows(*parts), X.to_dict("records")))
    finally:
        _native.RowProgram = real
    return found


def vocabulary() -> _native.Vocabulary:
    return _native.Vocabulary([each.encode() for each in WORDS])


def any_dtype(a: Arguments) -> np.dtype:
    return np.dtype(a.pick([*DTYPES, *"ffddqqOO"] * 9 + ["e", ">f8", "U2", "M8[s]", "2f"]))


def any_ending(a: Arguments) -> _native.RowEnding | None:
    if a.random.random() < 0.5:
        return a.maybe(_native.RowEnding.joining(any_dtype(a), a.pick([True, False])))
    count = a.pick([1, 2, 2, 3, 3])
    return _native.RowEnding.classifying(
        a.pick(["codes", "scores", "second", "signed"]),
        a.maybe(a.number(0)),
        a.pick([None, 0, 1, 1, 1, 2]),
        {label: a.number(label) for label in range(count)},
        [*map(a.number, a.random.sample(range(count), count))],
        *a.random.choices([True, False], k=3),
    )


def any_step(a: Arguments, width: int) -> object:
    """A function may give anything at all."""
    numbers = _native.Features([(a.number(0), a.number(column), [], []) for column in range(width)])
    places, refused = np.arange(width) + a.pick([0, 0, 0, -1, 1]), a.array(5, dtype="B")
    return a.pick(
        [
            lambda: _native.RowStep.scaling(a.array(width), a.array(width)),
            lambda: _native.RowStep.taking(a.array(a.size(), dtype="q")),
            lambda: _native.RowStep.coding([(a.number(0), a.number(0), vocabulary(), refused)]),
            lambda: _native.RowStep.expanding(numbers, places, [], width, any_dtype(a)),
            lambda: lambda values: values[:1],
            lambda: (
                lambda values: [a.array(len(values[0]), width, dtype=a.pick(DTYPES), strided=True)]
            ),
            lambda: (
                lambda values: a.pick([None, [], [a.pick(ODD_CELLS)], [values[0].astype(object)]])
            ),
        ]
    )()


def rewired(a: Arguments) -> None:
    """Change one thing in a real program, so that its steps get inputs that they do not expect."""
    (slots, by_name, by_position, steps, results, markers, most), rows = a.pick(programs())
    slots, steps, results = [*slots], [*steps], [*results]
    at, change = a.random.randrange(len(steps)), a.random.randrange(6)
    work, inputs, outputs = steps[at]
    slot = a.number(a.random.randrange(len(slots)))
    if change == 0:
        steps[at] = work, a.random.sample(inputs, a.random.randint(0, len(inputs))), outputs
    elif change == 1:
        place = a.random.randrange(len(inputs))
        steps[at] = work, [*inputs[:place], slot, *inputs[place + 1 :]], outputs
    elif change == 2:
        slots[slot] = a.maybe((any_dtype(a), [a.size()] * a.pick([0, 1, 2])))
    elif change == 3:
        results[a.random.randrange(len(results))] = slot, slots[slot] or (any_dtype(a), ())
    elif change == 4:
        kind = slots[given := a.pick(inputs)] or (np.dtype("f"), ())
        dtype = a.pick([kind[0].char, a.pick(DTYPES)]).replace("O", "i")
        noise = lambda values: [a.array(len(values[0]), *kind[1], dtype=dtype, strided=True)]  # noqa: E731
        inputs = [len(slots) if each == given else each for each in inputs]
        steps[at : at + 1] = (noise, [given], [len(slots)]), (work, inputs, outputs)
        slots.append(None)
    program = _native.RowProgram(
        slots, by_name, by_position, steps, results, markers, a.number(most)
    )
    for table in (odd_table(a.random, rows), a.random.choices(rows, k=a.size())):
        program.run(table, any_ending(a))


def any_reader(a: Arguments, width: int, dtype: np.dtype, coded: bool, keys: list | None):
    floats, integers = [np.float64, np.float32], [np.int64, a.pick([np.int8, np.uint64, str])]
    types = [*map(np.dtype, DTYPES + "O")]
    reader = _native.RowReader(
        keys, a.number(width), a.pick([True, False]), types, 2**53, floats, integers
    )
    columns = [*map(a.number, range(width))]
    if coded or dtype.kind == "O":
        words = [vocabulary()] * (width * coded + (a.random.random() < 0.02))
        nulls = a.random.choices([None, "?", "\ud800"], k=2)
        reader.add_texts(a.number(0), columns, *nulls, frozenset(["1"]), a.size(), words)
        return reader
    fills = [None, np.nan, np.inf, -1.0, 0.5, 3.0, 1e300]
    cells = [
        (
            *(column, a.pick([-np.inf, -np.inf, 0]), np.inf, [255.0], a.pick([True, False])),
            *a.random.choices(fills, k=2),
            a.pick([None, None, None, {key: a.pick(fills) for key in (*WORDS, None, 1)}]),
            a.pick(fills),
        )
        for column in columns
    ]
    reader.add_numbers(a.number(0), dtype, cells)
    return reader


def made_up(a: Arguments) -> None:
    """One field and one step. The call must give the same twice, and keep no cell."""
    width, coded, rows = a.pick([1, 1, 2, 9]), a.random.random() < 0.15, a.pick([1, 1, 2, 64, 65])
    dtype, keys = np.dtype("i") if coded else any_dtype(a), [*map(str, range(width))]
    readers = [any_reader(a, width, dtype, coded, each) for each in (keys, None)]
    kind, step = (dtype, [a.number(width)]), a.maybe(any_step(a, width))
    given = (a.pick([dtype, any_dtype(a)]), [width]) if step else kind
    slots = [kind, given if isinstance(step, _native.RowStep) else None]
    steps, results = [(step, [0], [1])] if step else [], [(int(bool(step)), given)]
    program = _native.RowProgram(slots, *readers, steps, results, frozenset(["?"]), 64)
    own = "".join(["Os", "lo"]) if coded or dtype.kind == "O" else float("1")
    table = a.pick(
        [
            odd_table(a.random, [dict.fromkeys(keys, own)]),
            a.array(rows, width, dtype=a.pick(DTYPES), strided=True),
        ]
    )
    ending, references = any_ending(a), sys.getrefcount(own)
    found = [None if (r := program.run(table, ending)) is None else bits(r) for _ in range(2)]
    del r
    assert sys.getrefcount(own) == references
    assert callable(step) or found[0] == found[1]


def rows(random: Random, folder: Path) -> bool:
    a = Arguments(random, folder)
    programs()
    if random.random() < 0.2:
        check_like_the_general_path(*random.choice(estimators()), random, 1)
        return True
    try:
        random.choice([rewired, made_up])(a)
    except REFUSALS:
        return False
    return True

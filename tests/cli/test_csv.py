import csv
from pathlib import Path

import pytest

from onnxtransform._cli.main import main
from tests.helpers import identity, model, save

CLEAN = "id,price,count,city\n00123,1.5,2,NA\n007,-2,9007199254740993,Zoë\n"
SCORES = [
    ["id", "twice", "same", "word"],
    ["00123", "3", "2", "NA"],
    ["007", "-4", "9007199254740993", "Zoë"],
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    body = "twice = Add(price, price) same = Identity(count) word = Identity(city)"
    save(
        model(
            f"(float[N] price, int64[N] count, string[N] city) => (twice, same, word) {{ {body} }}"
        ),
        tmp_path / "m.onnx",
    )

    def run(text, *flags, name="in.csv", encoding="utf-8", keep="id"):
        """The result's rows, or None after an error; and all messages."""
        Path(name).write_bytes(text.encode(encoding))
        failed = main(["run", "m.onnx", name, "out.csv", "--keep", keep, *flags])
        with Path("out.csv").open("a+", newline="", encoding="utf-8") as file:
            file.seek(0)
            return None if failed else list(csv.reader(file)), capsys.readouterr().err

    return run


HEADER, BODY = CLEAN.split("\n", 1)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN + ",,,\n,,,\n",
        "Prices, March\n\n" + CLEAN,
        "\ufeffPrices\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        f"{HEADER.upper()}\n{BODY}",
        CLEAN.replace(",1.5,2,", ', +1.50 ,"2.0",'),
        CLEAN.rstrip(),
    ],
    ids=[
        "clean",
        "semicolons",
        "tabs",
        "bom",
        "crlf",
        "blank",
        "empty",
        "title",
        "all",
        "case",
        "spelling",
        "unended",
    ],
)
def test_files_as_people_save_them(run, text):
    assert run(text)[0] == SCORES


@pytest.mark.parametrize(
    ("text", "encoding", "cause", "flags"),
    [
        (
            CLEAN.replace(",", ";").replace(".", ","),
            "utf-8",
            "'price' has '1,5' in row 0",
            ["--decimal", ","],
        ),
        ("Prices,,,\n" * 6 + CLEAN, "utf-8", "may be a title", ["--skip-rows", "6"]),
        (CLEAN, "cp1252", "not UTF-8", ["--encoding", "cp1252"]),
        (CLEAN, "utf-16", "not UTF-8", ["--encoding", "utf-16"]),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(run, text, encoding, cause, flags):
    rows, message = run(text, encoding=encoding)
    assert rows is None and cause in message and flags[0] in message
    assert run(text, *flags, encoding=encoding)[0] == SCORES


@pytest.mark.parametrize(
    ("old", "new", "flags", "cause"),
    [
        ("1.5", "1.500", ["--decimal", ",", "--separator", ","], "leave out --decimal"),
        ("1.5", "€1.5", [], "'€1.5' in row 0"),
        (",2,", ",0x10,", [], "'0x10' in row 0"),
        (",2,", ",NA,", [], "a null in row 0"),
        (",2,", ",2.5,", [], "only whole numbers"),
    ],
)
def test_a_cell_that_is_no_number(run, old, new, flags, cause):
    rows, message = run(CLEAN.replace(old, new), *flags)
    assert rows is None and cause in message


def test_a_missing_number_propagates_and_its_column_is_kept_as_typed(run):
    rows, _ = run(CLEAN.replace(",2,", ",NA,"), "--handle-missing", "propagate", keep="count,price")
    assert rows[1:] == [["NA", "1.5", "", "", ""], ["9007199254740993", "-2", *SCORES[2][1:]]]


def test_a_file_without_a_header_is_not_guessed_at(run, tmp_path):
    save(identity("float[N,1]"), tmp_path / "m.onnx")
    rows, message = run("1,2\n3,4\n", keep="column0")
    assert rows is None and "--no-header" in message
    assert run("1,2\n3,4\n", "--no-header", keep="column0")[0][1:] == [["1", "2"], ["3", "4"]]
    assert run("1,2\n3,4\n", "--header", keep="1")[0][1:] == [["3", "4"]]


@pytest.mark.parametrize("before", [2, 30_000])
@pytest.mark.parametrize("row", ["1,2,3,4,5", "1,2,3"])
def test_a_ragged_row_never_loses_others(run, before, row):
    rows, message = run(HEADER + "\n" + "1,2,3,x\n" * before + row + "\n" + "1,2,3,x\n" * 3)
    assert rows is None and "Hint: " in message


def test_no_row_is_a_comment_and_no_name_a_pattern(run):
    Path("a1.csv").write_text(CLEAN)
    assert [row[0] for row in run(CLEAN.replace("\n007", "\n#7"), name="a[1].csv")[0]] == [
        "id",
        "00123",
        "#7",
    ]


def test_formulas_are_escaped_with_a_notice(run):
    cells = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "\t=1", "-5", "+1.5e3", "a=b"]
    text = "=id,price,count,city\n" + "".join(f'"{cell}",1,1,x\n' for cell in cells)
    rows, message = run(text, keep="=id")
    assert [row[0] for row in rows] == ["'=id", *(f"'{cell}" for cell in cells[:5]), *cells[5:]]
    assert "6 cells" in message and "--no-escape-formulas" in message
    rows, message = run(text, "--no-escape-formulas", keep="=id")
    assert ([row[0] for row in rows], message) == (["=id", *cells], "")


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("id,x\n" + "a,1\n" * 100 + "id,x,z\nc,3,1\n", [], "101 lines with other columns"),
        ("1,2\n" * 3 + "3,4,5\n", ["--no-header", "--separator", ","], "cannot be read as CSV"),
        ("1,5\n2,5\n", ["--no-header", "--decimal", ","], "pass --separator"),
        ("x,id\nhello,1\nworld\nfoo,3\n", [], "unequal length"),
        ("encoding,x\n" + "a,1\n" * 30_000 + "encoding,1,2\n", [], "Line: 30002"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,10,11\n", [], "2 lines with other columns"),
    ],
    ids=["joined", "wider", "commas", "short", "late", "early"],
)
def test_the_sniffer_never_drops_or_splits_rows_quietly(run, tmp_path, text, flags, cause):
    save(identity("string[N]"), tmp_path / "m.onnx")
    rows, message = run(text, "--inputs", "[0]", *flags, keep="all")
    assert rows is None and cause in message


def test_a_title_gets_a_notice_and_tsv_means_tabs(run):
    assert run("Prices\n" + CLEAN)[1] == "Warning: Skipped 1 line above the header.\n"
    text = CLEAN.replace(",", "\t").replace("NA", "a,b,c,d,e").replace("Zoë", "f,g,h,i,j")
    assert [row[3] for row in run(text, name="in.tsv")[0]] == ["word", "a,b,c,d,e", "f,g,h,i,j"]


def test_a_null_in_a_single_column_is_no_empty_line(run, tmp_path):
    save(identity("int64[N]"), tmp_path / "m.onnx")
    Path("in.csv").write_text("id,x\na,1\nb,NA\nc,3\n")
    assert main(["run", "m.onnx", "in.csv", "out.csv", "--handle-missing", "propagate"]) == 0
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [["y"], ["1"], [""], ["3"]]


def test_an_empty_row_between_others_is_a_row_of_nulls(run, tmp_path):
    text = CLEAN.replace("\n007", "\n,,,\n007")
    rows, message = run(text)
    assert rows is None and "a null in row 1," in message
    assert run(text, "--handle-missing", "propagate") == ([*SCORES[:2], [""] * 4, SCORES[2]], "")
    save(identity("float[N]"), tmp_path / "m.onnx")
    rows, message = run("id,x\na,1\n" + ",\n" * 40_000 + "b,2\n,\n,\n")
    assert rows[1:] == [["a", "1"], *[["", "nan"]] * 40_000, ["b", "2"]]
    assert "2 empty rows at the end, starting with row 40002" in message


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("a,1\nb,2\nid,x,z\nc,3,1\nd,4,1\n", "--skip-rows 2"),
        ("review\ngood, really\nbad, sadly\nfine, maybe\n", "--skip-rows 1"),
        ("The film was far too long\nGreat\nDull\n", "--no-header"),
        ("red,cat\nblue,dog\nred,cow\n", "--no-header"),
        ("cats/one.jpg\ndogs/two.jpg\n", "--no-header"),
        ("a,NA\nb,2\nc,3\n", "--no-header"),
        ("A17\nA18\nA19\n", "--no-header"),
    ],
)
def test_a_row_is_never_taken_for_a_title_or_a_header(run, tmp_path, text, flag):
    save(identity("string[N]"), tmp_path / "m.onnx")
    rows, message = run(text, "--inputs", "[0]", keep="all")
    assert rows is None and flag in message


def test_a_header_of_words_above_words_is_still_one(run, tmp_path):
    save(identity("string[N]"), tmp_path / "m.onnx")
    assert run("review\nGreat\nDull, really\nFine\n", keep="all")[0][1:] == [
        ["Great"] * 2,
        ["Dull, really"] * 2,
        ["Fine"] * 2,
    ]
    question = "What did you think of the film"
    assert run(f"{question}\nGreat\n", "--inputs", question, keep="all")[0][1:] == [["Great"] * 2]


def test_a_surplus_cell_is_an_error_even_if_it_is_empty(run):
    rows, message = run(HEADER + "\n" + "1,2,3,x\n" * 30_000 + "1,2,3,4,\n")
    assert rows is None and "30002" in message


def test_a_file_of_only_a_header_gives_only_a_header(run):
    assert run(HEADER + "\n")[0] == SCORES[:1]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.replace("NA\n", "NA\r"),
        CLEAN.replace("NA\n", "NA\n   \n") + " ",
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "; ").replace("Zoë", '"Zoë"'),
        "Prices,,,\n" + CLEAN,
        '\ufeff"Prices, 2024",,,\r\n,,,\r\n' + CLEAN,
    ],
)
def test_a_file_as_people_save_it(run, text):
    assert run(text)[0] == SCORES


def test_a_space_after_the_separator_goes_but_one_inside_quotes_stays(run):
    rows, _ = run('id, price, count, city\n1, 1, 1, " a, b"\n2, 1, 1,  c\n')
    assert [row[-1] for row in rows[1:]] == [" a, b", " c"]


def test_tidying_leaves_the_inside_of_cells_alone(run):
    rows, _ = run(f'{HEADER}\r\n1,1,1,"a\r\n  \n""b"""\n2,1,1,5" disk\n  \n3,1,1, c\n')
    assert [row[-1] for row in rows[1:]] == ['a\r\n  \n"b"', '5" disk', " c"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell",
    ["x" * 5_000_000, "x" * 40_000_000, '"' + "xxxxxxx\n" * 5_000_000 + '"'],
    ids=["5 MB", "40 MB", "of many lines"],
)
def test_a_huge_cell_is_never_lost(run, cell):
    rows, message = run(f"{HEADER}\n" + "1,1,1,a\n" * 50_000 + f"2,1,1,{cell}\n")
    assert (
        rows is None and "Row 50000" in message and "line 50002" in message and "2.0 MiB" in message
    )


def test_a_cell_just_within_the_limit_is_scored(run):
    limit = csv.field_size_limit(2**22)
    rows, _ = run(CLEAN + "2,1,1," + "x" * (2**21 - 7) + "\n")
    csv.field_size_limit(limit)
    assert rows[:3] == SCORES and len(rows[3][-1]) == 2**21 - 7

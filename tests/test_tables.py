"""CSV files: as rlcli writes them, as a spreadsheet saves them, and as a power cut leaves them."""

import csv
import subprocess
import sys

import numpy as np
import pytest

from rlcli import UserError
from rlcli.runs.table import Cells, Table, read_columns

NAN = float("nan")
CLEAN = "step,loss,train_reward\n1000,,-40.125\n2000,1.2345678e-05,0.5\n3000,1.125,1500.25\n"
VALUES = {
    "step": [1000, 2000, 3000],
    "loss": [NAN, 1.2345678e-05, 1.125],
    "train_reward": [-40.125, 0.5, 1500.25],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "both marks": GERMAN.replace("1,23", "1.23"),
    "tabs": GERMAN.replace(";", "\t"),
    "quoted commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "sep line": "sep=;\r\n" + GERMAN.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "old line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "capitals": CLEAN.replace("step,loss,train_reward", "STEP,Loss ,Train Reward"),
    "title": 'Step;;\n"Run 1,\nseed 2"\n\n;;\n' + GERMAN,
    "NA": CLEAN.replace(",,", ",NA,"),
    "spaces": CLEAN.replace(",", ", "),
    "empty rows": CLEAN.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN[:-1],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a [1]*.csv.gz"  # neither a pattern nor an archive


def resumed(path, count=3):
    return Cells.up_to(path, "step", 1000 * count, count=count).continued(list(VALUES))


@pytest.mark.parametrize("way", SAVED)
def test_a_table_that_was_saved_again_reads_and_resumes_as_the_clean_one(path, way):
    path.write_bytes(SAVED[way].encode())
    columns = read_columns(path, ["step"])
    np.testing.assert_equal({name: columns[name].tolist() for name in VALUES}, VALUES)
    resumed(path).append([{"step": 4000, "train_reward": 0.25}])
    assert path.read_text() == CLEAN + "4000,,0.25\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_users_columns_are_kept(path, encoding):
    lines = ["step;Größe;loss;x;x", '2000;"schön;\n1,5";0,5;2,50;', "1000;NA;0,10;;1", "übrig"]
    path.write_bytes("\n".join(lines).encode(encoding) + b";\n")
    resumed(path, 2).append([{"step": 3000, "loss": 1.5}])
    assert path.read_text(encoding) == (
        "step,Größe,loss,x,x,train_reward\n"
        '1000,NA,0.10,,1,\n2000,"schön;\n1,5",0.5,2.50,,\n3000,,1.5,,,\n'
    )
    columns = read_columns(path, ["step"])
    assert columns["loss"].tolist() == [0.1, 0.5, 1.5]
    with pytest.raises(UserError, match="several columns x"):
        columns["x"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step;loss\n1.000;0,5\n", "row 2, column 'step': '1.000' may be thousands"),
        ("step\tloss\n1000\t1,500\n", "row 2, column 'loss': '1,500' may be thousands"),
        ('step,loss\n"1,000",0.5\n', "row 2, column 'step': '1,000' is not a number"),
        ('"A\ntitle"\n\nstep,loss\n\n1000,1,5\n', "row 5 is not 2 whole cells"),
        ("step,loss\n1000\n2000,3\n", "row 2 is not 2 whole cells"),
        ("steps,loss\n1000,3\n", "no column step"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_unclear_is_named_and_left_as_it_is(path, text, cause):
    path.write_bytes(data := text if isinstance(text, bytes) else text.encode())
    for use in (lambda: read_columns(path, ["step"])["loss"], lambda: resumed(path, 1)):
        with pytest.raises(UserError, match=cause):
            use()
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,#DIV/0!", "row 4, column 'loss': '#DIV/0!' is not a number"),
        ('2,"1\n1,1', "damaged: row 4"),
        (",0.5", "row 4 has no step"),
        ("2,1\0\0\0" + "5", "damaged: row 4"),
    ],
)
def test_a_cell_that_is_no_number_is_never_taken_for_a_blank(path, row, cause):
    path.write_text(f"step,loss\n\n3,1\n{row}\n")
    with pytest.raises(UserError, match=cause):
        read_columns(path, ["step"])["loss"]


@pytest.mark.parametrize("zeros", ["", "\0\0\0"])
def test_a_torn_row_never_gives_a_wrong_number(path, zeros):
    for end in range(CLEAN.index("3000"), len(CLEAN) + 1):
        path.write_text(CLEAN[:end] + zeros)
        columns = read_columns(path, ["step"], may_be_torn=True)
        for name, values in VALUES.items():
            np.testing.assert_equal(columns[name][:2], values[:2])
            assert all(x == values[2] or np.isnan(x) for x in columns[name][2:])
        resumed(path, 2)
        assert path.read_text() == CLEAN[: CLEAN.index("3000")]


def test_numbers_that_are_not_finite_and_tables_with_no_rows(path):
    Table(path, ["step", "loss"]).append(
        {"step": step, "loss": x} for step, x in enumerate([NAN, np.inf, -np.inf, "+5", "1E3"])
    )
    np.testing.assert_equal(read_columns(path, ["step"])["loss"], [NAN, np.inf, -np.inf, 5, 1000])
    for text in ("", "step", "step,loss\n"):
        path.write_text(text)
        assert not len(read_columns(path, ["step"], may_be_torn=True)["step"])
        assert Cells.read(path, ["step"]).rows == []


@pytest.mark.parametrize("start", [Table, lambda path, names: Cells(path, [], []).continued(names)])
def test_a_heading_is_one_cell_and_no_formula(path, start):
    names = ["step", "=1+1", "a,b", 'c"', "\t@d", "e\r=f", "-g", "Step"]
    start(path, names).append([dict(zip(names, range(8), strict=True))])
    Table(path, names).append([dict.fromkeys(names, 9)])
    Cells.read(path, ["step"]).continued(names)
    with path.open(newline="") as file:
        heading, *_ = csv.reader(file)
    assert heading == ["step", "'=1+1", "a,b", 'c"', "'@d", "e =f", "'-g", "Step"]
    columns = read_columns(path, ["step"])
    assert [columns[name].tolist() for name in names] == [[n, 9] for n in range(8)]


@pytest.mark.slow
def test_a_new_table_is_written_without_the_reader(path):
    program = (
        "import pathlib, sys; from rlcli.runs.table import Cells\n"
        "cells = Cells.up_to(pathlib.Path(sys.argv[1]), 'step', 0, count=0)\n"
        "cells.continued(['step']).append([{'step': 1}]); print('pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "False\n"
    assert path.read_text() == "step\n1\n"

"""Reading and writing recording folders, as they are and as people save them."""

import csv
import io
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmscope.formats import numbers, recording_folder, table
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batch, Batches, Recording, Sample, Trial

FILES = {
    "trials.csv": "trial,arm,start_ns,end_ns,m,dtype,trans_a,data\n"
    "0,café,1798195055040755383,1798195058088181868,8192,bf16,T,ones\n"
    "1,NA,1798195058113900484,1798195061166965260,8192,bf16,T,\n",
    "batches.csv": "trial,start_ns,duration_ns,gemms,cycles\n"
    "0,1798195055040933367,18504656,15,33300479\n"
    "1,1798195058113900999,18433120,,\n",
    "telemetry.csv": "t_ns,core_mhz,power_w,limiters,power_limited_share\n"
    "1798195054745109637,1980,117.2,none,0.25\n"
    "1798195054755082923,1650,,power|thermal,\n"
    "1798195054765066935,,700.125,,1\n",
}


@pytest.fixture(autouse=True)
def small_files_in_bulk(monkeypatch):
    monkeypatch.setattr(table, "_BULK_FROM_BYTES", 0)


def read(folder, change=lambda text: text, warn=pytest.fail, **replaced):
    for name, text in FILES.items():
        content = replaced.get(name.removesuffix(".csv")) or change(text)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return recording_folder.read(folder, warn)


def cells(change, delimiter=","):
    def rewrite(text):
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter).writerows(change(row) for row in csv.reader(io.StringIO(text)))
        return out.getvalue()

    return rewrite


def test_a_clean_folder(tmp_path):
    found = read(tmp_path)
    assert found.trials[0] == Trial(
        "0", "café", 1798195055040755383, 1798195058088181868, m=8192, dtype="bf16", trans_a="T", data="ones"
    )
    assert (found.trials[1].arm, found.trials[1].data) == ("NA", None)
    assert list(found.batches["0"]) == [Batch(1798195055040933367, 18504656, 15, 33300479)]
    assert found.batches["1"].gemms.tolist() == [1]
    assert found.samples == [
        Sample(1798195054745109637, core_mhz=1980, power_w=117.2, limiters=(), power_limited_share=0.25),
        Sample(1798195054755082923, core_mhz=1650, limiters=("power", "thermal")),
        Sample(1798195054765066935, power_w=700.125, power_limited_share=1),
    ]


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text.rstrip("\n"),
    "title and blank rows": lambda text: "Run of Monday\n,,\n" + text.replace("\n", "\n\n,,\n"),
    "pasted twice": lambda text: text if text.startswith("t_ns") else text + text,
    "decimal commas": cells(lambda row: [cell.replace(".", ",") for cell in row], ";"),
    "tabs": cells(lambda row: row, "\t"),
    "padded": lambda text: text.replace(",", " , "),
    "other order and a column more": cells(lambda row: ["note", *row[::-1]]),
    "missing as N/A": cells(lambda row: [cell or "N/A" for cell in row]),
    "header in words": cells(lambda row: row if row[0].isdigit() else [x.replace("_", " ").title() for x in row]),
    "integers as floats": cells(lambda row: [f"{cell}.0" if cell.isdigit() else cell for cell in row]),
    "trials in exponent form": cells(lambda row: [f"{x}.000e+00" if x in ("0", "1") else x for x in row]),
    "thousands": cells(lambda row: [f"{int(cell):,}" if cell.isdigit() else cell for cell in row]),
    "letter case": lambda text: text.replace("bf16,T", "BF16,t").replace("power|thermal", "Power | Thermal"),
    "fenced": lambda text: f"```csv\n{text}```\n",
    "units": lambda text: text.replace("1980,117.2", "1.98 GHz,117.2 W").replace(",1650,", ",1650MHz,"),
    "percent": lambda text: text.replace("0.25", "25%"),
}


@pytest.mark.parametrize("how", SAVED)
def test_saved_another_way(tmp_path, how):
    assert read(tmp_path, SAVED[how]) == read(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("batches", "trial,start_ns\n0,1\n", "batches.csv: found no header with the column duration_ns"),
        ("batches", "trial,start_ns,duration_ns\n\n0,1,fast\n", "line 3: column duration_ns: 'fast' is not a number"),
        ("batches", "trial,start_ns,duration_ns\n0,1,0\n", "line 2: column duration_ns: must be above 0"),
        ("batches", "trial,start_ns,duration_ns\n0,1,-5\n", "'-5' is negative"),
        ("batches", "trial,start_ns,duration_ns\n0,1,\n", "column duration_ns: a value is needed"),
        ("batches", "trial,start_ns,duration_ns\n0,1,2,3\n", "4 cells, but the header has 3"),
        ("batches", "trial,start_ns,duration_ns\n0,1.7982E+18,5\n", "has been rounded"),
        ("batches", "trial,start_ns,duration_ns\n0,1798200000000000000,5\n", "has been rounded"),
        ("telemetry", "t_ns,power_w\n1,638 MHz\n", "has the wrong unit"),
        ("telemetry", "t_ns;core_mhz\n1;1.980\n", "could be thousands or a fraction"),
        ("telemetry", "t_ns,power_w\n1,inf\n", "'inf' is not a number"),
        ("telemetry", "t_ns,power_limited_share\n1,40\n", "not a share between 0 and 1"),
        ("trials", "trial,arm,start_ns,end_ns\n0,a,1,2\n0,b,1,2\n", "line 3: trial 0 appears twice"),
        ("trials", "trial,arm,arm,start_ns,end_ns\n", "the column arm appears twice"),
        ("trials", "trial,arm,start_ns,end_ns\n0,a,2,1\n", "end_ns lies before start_ns"),
        ("trials", b"PK\x03\x04\xff\x00\x00\x01", "found no header"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **{name: text})


@pytest.mark.parametrize(
    ("batches", "warning"),
    [
        (FILES["batches.csv"] + "1,17981950", "line 4 is cut short"),
        ("trial,start_ns,duration_ns\n" + "0,1,5000\n1,2,5000\n" * 10 + "1,3,50", "line 22 is cut short"),
        (FILES["batches.csv"] + "7,1,1,1,1\n", "trials that trials.csv lacks were left out: 7"),
        ("trial,start_ns,duration_ns\n0,1798195055040930000,5\n1,1798195058113900000,5\n", "rounded to 10 µs"),
    ],
)
def test_what_is_left_out_is_told(tmp_path, batches, warning):
    warnings = []
    assert [len(rows) for rows in read(tmp_path, warn=warnings.append, batches=batches).batches.values()] == [1, 1]
    assert warning in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "line 1"),
        ("[]", "must hold a JSON object"),
        ('{"schema": 2}', "reads 1, not 2"),
        ('{"baseline": []}', "baseline"),
    ],
)
def test_a_faulty_run_json(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=f"run.json: .*{message}"):
        read(tmp_path)


def test_telemetry_may_be_absent_or_empty(tmp_path):
    read(tmp_path)
    (tmp_path / "telemetry.csv").write_text("")
    assert recording_folder.read(tmp_path, pytest.fail).samples == []
    (tmp_path / "telemetry.csv").unlink()
    assert recording_folder.read(tmp_path, pytest.fail).samples == []


names = st.sampled_from(["=1+1", "'=x", "'", "-", "N/A", "'NA", " a", "a ", "@x", "#x"]) | st.text(min_size=1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(arm=names, kernel=names)
def test_names_survive_and_are_never_formulas(tmp_path, arm, kernel):
    trial = replace(Trial("0", arm, 1, 2), kernel=kernel, error=1.125, correct=False)
    recording_folder.write(Recording([trial]), tmp_path)
    assert recording_folder.read(tmp_path, pytest.fail).trials == [trial]
    with (tmp_path / "trials.csv").open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(tuple("=+-@\t\r")) for row in csv.reader(file) for cell in row)


KINDS = {"t_ns": "timestamp", "trial": "label", "gemms": "count", "cycles": "integer", "power_w": "number"}
KINDS |= {"busy_share": "share", "limiters": "limiters", "device": "text"}
ODD = ["", " ", "0", "007", "-1", "N/A", "1.5", "1,5", "1e3", "٣", "é", "'=x", "#", "t_ns", "```", "\0", "\r", "\n"]
ODD += ['"', '""', '"7"', ' "7"', '"7"7', '"1,5"', '"a\nb"', ",", str(2**63), str(2**64 + 1), "18" + "0" * 17, "x" * 70]
plain_rows = st.tuples(
    st.integers(1, 2**63 - 1).map(str),
    st.sampled_from(["0", "1", "10", "a"]),
    st.integers(1, 99).map(str),
    st.integers(0, 2**63 - 1).map(str),
    st.sampled_from(["700.125", "1980", "117.2", ""]),
    st.floats(0, 1).map(repr),
    st.sampled_from(["none", "power|thermal", ""]),
    st.sampled_from(["0000:03:00.0", "ü"]),
).map(list)


def outcome(text, rows_of):
    warnings = []
    try:
        return repr(rows_of(table.Table("file", KINDS, ["t_ns"], warnings.append, text=text))), warnings
    except InputError as error:
        return str(error)


def by_blocks(found):
    return [dict(zip(x, row, strict=True)) for x in found.blocks() for row in zip(*x.values(), strict=True)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    rows=st.lists(plain_rows, min_size=1, max_size=6),
    odd=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7), st.sampled_from(ODD)), max_size=2),
    form=st.tuples(st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", '"'])),
    cut=st.sampled_from([None, None, -1, -20]),
    block_bytes=st.sampled_from([150, 10_000]),
)
def test_blocks_equal_rows(monkeypatch, rows, odd, form, cut, block_bytes):
    monkeypatch.setattr("gemmscope.formats.bulk._BLOCK_BYTES", block_bytes)
    delimiter, end, quote = form
    rows = [[quote + cell + quote for cell in row] for row in rows]
    for row, column, cell in odd:
        rows[row % len(rows)][column] = cell
    text = "".join(delimiter.join(row) + end for row in [KINDS, *rows])[:cut]
    assert outcome(text, by_blocks) == outcome(text, lambda found: [row for _, row in found.rows()])


@pytest.mark.parametrize("row", ["9223372036854775807,a\n", '"9223372036854775807","a"\r\n'])
def test_plain_rows_never_reach_the_careful_reader(monkeypatch, row):
    monkeypatch.delattr(table.Table, "cells")
    assert outcome("t_ns,trial\n" + row, by_blocks) == (repr([{"t_ns": 2**63 - 1, "trial": "a"}]), [])


@given(cell=st.from_regex(r"[0-9]{1,10}(\.[0-9]{1,18})?", fullmatch=True), mark=st.sampled_from(".,"))
def test_a_plain_number_reads_like_any_other(cell, mark):
    found = table.Table("file", {"power_w": "number"}, ["power_w"], pytest.fail, text=f"power_w;x\n0{mark}5\n{cell}\n")
    assert list(found.rows())[1][1]["power_w"] == float(numbers.parse_quantity(cell, "w", lambda: mark))


@given(st.lists(st.tuples(st.sampled_from("ba"), st.integers(2**62, 2**62 + 2), st.sampled_from([None, 0, 5]))))
def test_batches_by_column_are_in_order_and_count_once(rows):
    blocks = [{"trial": [x], "start_ns": [t_ns], "duration_ns": [1], "cycles": [cycles]} for x, t_ns, cycles in rows]
    expected = {
        trial: Batches(Batch(t_ns, 1, None, cycles) for x, t_ns, cycles in dict.fromkeys(rows) if x == trial)
        for trial, _, _ in rows
    }
    assert list(Batches.by_trial(blocks, distinct=True).items()) == list(expected.items())

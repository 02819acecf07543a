"""`inspect` of fast and slow launches' logs: what it says that they show, and the override files that it writes."""

import itertools
import textwrap
from pathlib import Path

import numpy as np
import pytest

from commands import in_process, json_in_process
from gemmscope.analysis.kernels.launches import sort_untimed
from gemmscope.analysis.measure.kernel_log import KernelLog
from gemmscope.external import tool_files
from gemmscope.formats import shell
from gemmscope.formats.shell import Shell
from gemmscope.model.recording import Choice

LOG = (Path(__file__).parent / "tool_files/hipblaslt.log").read_text()
FAST, SLOW, SMALL = "140215", "140220", "139871"
FILES = "pins/hipblaslt-override.txt", "pins/hipblaslt-override-slow.txt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))


def log(name, large=FAST, small=SMALL, text=LOG):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text.replace(FAST, str(large)).replace(SMALL, str(small)))
    return name


def said(*arguments, status=0):
    done = in_process("inspect", *arguments, status=status)
    return " ".join((done.stdout + done.stderr).split())


def pinned():
    return [{x.m: x.solution for x in tool_files.read(Path(name), pytest.fail).records} for name in FILES]


def launches(count):
    """The small shape's choice varies on both sides."""
    fast = [log(f"fast/{at}.log", FAST, 1 + at % 2) for at in range(count)]
    return fast, [log(f"slow/{at}.log", SLOW, 1 + at % 3) for at in range(count)]


def test_two_logs_give_a_file_for_each_side_and_accuse_nothing():
    found = json_in_process("inspect", log("a"), log("b", SLOW, 7), "--pin", "pins")
    assert pinned() == [{8192: FAST, 1024: FAST, 96: SMALL}, {8192: SLOW, 1024: SLOW, 96: "7"}]
    assert [(x["side"], x["file"], x["variables"]) for x in found["pins"]] == [
        (side, path, {"HIPBLASLT_TUNING_OVERRIDE_FILE": path})
        for side, path in zip(("fast", "slow"), (str(Path(x).absolute()) for x in FILES), strict=True)
    ]
    assert [(x["tracks"], x["parts_sides"], x["pinned"]) for x in found["sides"]["choices"]] == 3 * [
        (False, True, True)
    ]
    assert (found["sides"]["chance"], len(found["differences"])) == (1, 3)
    assert "Two logs alone do not show which of the differing choices matters" in said("--fast", "a", "--slow", "b")
    assert "same on all 3 shared problems" in said(FILES[0], "a")  # the check that it advises


@pytest.mark.parametrize("local", [(Shell.SH,), (Shell.CMD, Shell.POWERSHELL)], ids=["Linux", "Windows"])
def test_the_lines_to_try_name_a_path_that_their_machine_has(local, monkeypatch):
    monkeypatch.setattr(shell, "local", lambda: local)
    text = said(log("a"), log("b", SLOW), "--pin", "pins")
    for name in FILES:
        path, variable = str(Path(name).absolute()), "HIPBLASLT_TUNING_OVERRIDE_FILE"
        assert all(x.setting(variable, path) in text for x in local)
        copied = [x.setting_to_file(variable, Path(name).name) in text for x in (Shell.CMD, Shell.POWERSHELL)]
        assert copied == 2 * [Shell.SH in local]
    assert ("export " in text) == (Shell.SH in local)


@pytest.mark.parametrize(("count", "weight"), [(2, "may be chance (p = 0.67"), (5, "unlikely to be chance (p = 0.016")])
def test_more_logs_set_aside_what_varies_within_a_side(count, weight):
    launches(count)
    text = said("fast", "slow", "--pin", "pins")
    assert pinned() == [{8192: FAST, 1024: FAST}, {8192: SLOW, 1024: SLOW}]
    assert weight in text and "do not show which of them matters" in text and "is not excluded" in text
    assert "varied within a side: 1 shape (under 0.1% of the logged work)" in text


@pytest.mark.parametrize(
    "typed",
    [
        "--fast fast/0.log fast/1.log --slow slow/0.log slow/1.log",
        "--slow slow/0.log --fast fast/0.log --slow=slow/1.log --fast fast/1.log",
        "--slow=slow/0.log slow/1.log --fast fast/*.log",
        "--fast fast fast/0.log fast/../fast/1.log --slow slow",
        "fast/0.log slow/0.log fast/1.log slow/1.log --slow slow/0.log slow/1.log",
        "slow --fast fast",
    ],
)
def test_the_ways_to_name_the_sides(typed):
    wanted = [[Path(name).resolve() for name in side] for side in launches(2)]
    found = json_in_process("inspect", *typed.split())
    assert [[Path(name).resolve() for name in found["sides"][side]] for side in ("fast", "slow")] == wanted
    assert not found["pins"]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "Missing argument"),
        ("a --pin pins", "--fast LOG... --slow LOG..."),
        ("a b c --pin pins", "--fast LOG... --slow LOG..."),
        ("a ./a --pin pins", "both fast and slow"),
        ("c --fast a --slow b", "c: put it after --fast or --slow"),
        ("--slow a b", "no log is fast"),
        ("a unnamed --pin pins", "unnamed: no slow log says which solution"),
        ("a b --pin c", "is not a folder"),
        ("a b --pin pins --experiment c", "exists already"),
        ("a b --pin pins --hipblaslt-revision é", "is not a revision"),
        ("a b --hipblaslt-revision abc", "--pin"),
    ],
)
def test_what_is_refused(typed, cause):
    log("a"), log("b", SLOW), log("c"), log("unnamed", text=LOG.partition(" --algo_method")[0] + "\n")
    assert cause in said(*typed.split(), status=2)
    assert not Path("pins").exists()


@pytest.mark.parametrize("name", FILES)
def test_no_file_is_replaced(name):
    log(name, text="mine")
    assert "exists already" in said(log("a"), log("b", SLOW), "--pin", "pins", status=2)
    assert [path.read_text() for path in Path("pins").iterdir()] == ["mine"]


def test_the_file_that_was_tried_last_does_not_get_into_the_next(monkeypatch):
    said(log("a"), log("b", SLOW), "--pin", "earlier")
    monkeypatch.setenv("HIPBLASLT_TUNING_OVERRIDE_FILE", "earlier/hipblaslt-override-slow.txt")
    said("a", "b", "--pin", "pins")
    assert SLOW not in Path(FILES[0]).read_text()


@pytest.mark.parametrize("source", ["unknown", "installed", "log", "given"])
def test_a_revision_that_is_a_guess_is_called_one(source):
    if source != "unknown":
        (header := Path("include/hipblaslt/hipblaslt-version.h")).parent.mkdir(parents=True)
        header.write_text("#define HIPBLASLT_VERSION_TWEAK installed\n")
    text = "hipBLASLt git version: log\n" * (source in ("log", "given")) + LOG
    flags = ["--hipblaslt-revision", "given"] * (source == "given")
    shown = said(log("a", text=text), log("b", SLOW), "--pin", "pins", *flags)
    assert all(Path(x).read_text().startswith(f"Git Version: {source.removeprefix('unknown')}\n") for x in FILES)
    assert ("First check line 1" in shown) == (source in ("unknown", "installed"))


@pytest.mark.parametrize(
    ("slow", "cause"),
    [
        (LOG, "ran the same solutions"),
        (LOG.replace("1034", "1035").replace(" 77", " 78"), "No shape is in every log"),
        (LOG.replace(f"V{FAST}", "V1"), "different builds"),
        (LOG.replace(FAST, SLOW).replace("compute_type f32", "compute_type xf32").replace("c_f32", "c_xf32"), "types"),
        (LOG.replace(FAST, SLOW) + LOG, "one index for each"),
    ],
    ids=["alike", "other shapes", "other build", "TF32", "two processes"],
)
def test_nothing_is_written_that_would_test_nothing(slow, cause):
    text = said(log("a"), log("b", text=slow), "--pin", "pins")
    assert cause in text and "Nothing was written" in text and not Path("pins").exists()


def test_a_choice_that_one_slow_launch_shares_is_not_pinned():
    text = said("--fast", log("a"), log("b"), "--slow", log("c", SLOW), log("d"), "--pin", "pins")
    assert "No single choice separates" in text and not Path("pins").exists()


def test_logs_that_lack_something_are_named():
    launches(2)
    log("slow/helper.log", text="")
    log("slow/0.log", SLOW, text=LOG.splitlines(keepends=True)[0])
    text = said("fast", "slow", "--pin", "pins")
    assert "helper.log is left out" in text and "Not judged, since some log lacks them: 2 shapes (77.4%" in text


def sorted_by(*columns, slow):
    """Each column has a shape's solution in each launch."""
    trials = [
        [Choice("", "hipblaslt", 1 + at, 8, 8, solution=solution) for at, solution in enumerate(picks)]
        for picks in zip(*columns, strict=True)
    ]
    return sort_untimed(KernelLog(trials), np.array([at in slow for at in range(len(trials))]))


def test_several_slow_solutions_count_with_enough_logs_or_no_better_suspect():
    assert [x.problem.m for x in sorted_by("1122", "1123", slow=(2, 3)).tracking] == [1]
    assert [x.problem.m for x in sorted_by("1212", "1123", slow=(2, 3)).tracking] == [2]
    assert len(sorted_by("1111122222", "1111122333", slow=range(5, 10)).tracking) == 2


@pytest.mark.parametrize("slow_count", [1, 2, 3])
def test_the_chance_is_how_often_some_choice_parts_sides_that_mean_nothing(slow_count):
    columns = "111222", "112233", "121212", "111112", "211222"
    found = [sorted_by(*columns, slow=slow).chance for slow in itertools.combinations(range(6), slow_count)]
    stated = [chance for chance in found if chance]
    assert stated and stated == pytest.approx(len(stated) * [len(stated) / len(found)])


def test_logs_that_powershell_saved_give_the_same_files():
    said(log("a"), log("b", SLOW), "--pin", "clean")
    for name, width in (("a", 119), ("b", 209)):
        lines = f"python.exe : {Path(name).read_text()}".splitlines()
        first, *rest = (textwrap.wrap(x, width, drop_whitespace=False, break_on_hyphens=False) for x in lines)
        wrapped = [*first, "At line:1 char:1", "    + FullyQualifiedErrorId : NativeCommandError", " "]
        Path(name).write_bytes("".join(f"{x}\r\n" for x in itertools.chain(wrapped, *rest)).encode("utf-16"))
    said("a", "b", "--pin", "pins")
    assert all(Path(x).read_bytes() == Path("clean", Path(x).name).read_bytes() for x in FILES)

"""MIOpen's databases: reading, comparing and auditing them."""

import bz2
import codecs
import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from commands import ROOT, gemmscope, on_linux
from gemmscope.external import tool_files
from gemmscope.external.miopen import miopen_db, miopen_key
from gemmscope.formats import shell
from gemmscope.model.errors import InputError
from gemmscope.report import miopen as report
from gemmscope.workflows import miopen

SAMPLES = ROOT.parent / "shared/samples/tools/miopen"
with_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no samples in ../shared/samples/tools/miopen")

KEY = "64-222-222-3x3-3-224-224-512-0x0-1x1-1x1-0-NCHW-FP16-W"  # 3.2 GB in 1.6e9 elements
PERF_KEY = "2x64x222x222x1x3x3x1x3x512x0x0x0x1x1x0x1x1x0x0x1xNCHWxFP16xW"
SMALL = "24-9-11-3x5-12-9-11-7-1x2-1x1-1x1-0-NCHW-FP32-W"
CK, GEMM, NAIVE = "ConvHipImplicitGemmGroupWrwXdlops", "GemmWrwUniversal", "ConvDirectNaiveConvWrw"
ALGORITHM = "miopenConvolutionBwdWeightsAlgoGEMM"
TUNED = {GEMM: 93.5055, CK: 50.69, NAIVE: 900}  # out of order, as some real lines are


def text(entries):
    return "".join(
        f"{key}={';'.join(f'{solver}:{ms},64,{ALGORITHM}' for solver, ms in times.items())}\n"
        for key, times in entries.items()
    )


@pytest.fixture
def save(tmp_path):
    def write(content, name="gfx1.HIP.fdb.txt"):
        content = text(content) if isinstance(content, dict) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("old", "new", "slowdown", "basis"),
    [
        (TUNED, {GEMM: 93.5055, NAIVE: 900}, 1.84, "old_file"),
        (TUNED, {GEMM: 46.7, NAIVE: 410}, 1.84, "old_file"),  # timed again, on a faster machine
        ({CK: 50.69, NAIVE: 900}, {GEMM: 187.011, NAIVE: 1800}, 1.84, "scaled"),
        ({CK: 50.69}, {GEMM: 93.5055}, 1.84, "across_files"),
        ({CK: 50.69}, {GEMM: -1}, None, None),
    ],
)
def test_the_cost_of_a_lost_winner_does_not_depend_on_the_machine(save, old, new, slowdown, basis):
    found = miopen.diff(save({KEY: old}, "old"), save({KEY: new}, "new"), pytest.fail)
    (lost,) = found.lost_winners
    assert (lost.key, lost.before, lost.after, lost.basis) == (KEY, CK, GEMM, basis)
    assert lost.slowdown == pytest.approx(slowdown, abs=0.005)
    assert f"{CK} -> {GEMM}: {'1.84×' if slowdown else 'cost unknown'}" in "\n".join(report.diff(found))


def test_only_a_winner_that_is_gone_is_lost(save):
    retimed, tied, beaten, gone, added = (SMALL.replace("-7-", f"-{batch}-") for batch in range(1, 6))
    old = dict.fromkeys((retimed, tied, beaten, gone), TUNED)
    new = {retimed: {CK: 70, GEMM: 80}, tied: {GEMM: 50, CK: 50}, beaten: TUNED | {GEMM: 25.345}, added: TUNED}
    warnings = []
    found = miopen.diff(save(old, "gfx90a68.HIP.fdb.txt"), save(new, "gfx90a6e.HIP.fdb.txt"), warnings.append)
    assert (found.shared_keys, found.lost_winners, found.removed_keys, found.added_keys) == (3, [], [gone], [added])
    assert [(x.key, x.after, x.slowdown) for x in found.overtaken_winners] == [(beaten, GEMM, 0.5)]
    assert "different GPUs, gfx90a68 and gfx90a6e" in warnings[0]


@pytest.mark.parametrize(
    ("key", "elements", "size_bytes", "perf_key"),
    [
        (KEY, 512 * 64 * 222 * 222, 2 * 512 * 64 * 222 * 222, PERF_KEY),
        (
            "8-5-6-7-1x2x3-16-4-5-6-2-0x1x2-3x4x5-6x7x8-0-NDHWC-NDHWC-NDHWC-BF16-B_g4",
            *(3840, 7680, "3x8x6x7x5x2x3x1x16x2x1x2x0x4x5x3x7x8x6x0x4xNDHWCxBF16xB"),
        ),
        (
            "64-1-1-3x3-32-1-1-1-1x1-1x1-1x1-0-NCHW-FP32-F_g2_ciFP8",
            *(9216, 36864, "2x64x1x1x1x3x3x1x32x1x1x1x0x1x1x0x1x1x0x0x2xNCHWxFP32xF"),
        ),
        (
            "4-8-8-1x1-2-8-8-1-0x0-1x1-1x1-0-NCHW-INT8INT8INT32-F",
            *(256, 512, "2x4x8x8x1x1x1x1x2x1x0x0x0x1x1x0x1x1x0x0x1xNCHWxINT8INT8INT32xF"),
        ),
    ],
)
def test_a_key_gives_sizes_and_the_perf_dbs_key(key, elements, size_bytes, perf_key):
    convolution = miopen_key.parse(key)
    assert (convolution.largest_tensor(), convolution.perf_key()) == ((elements, size_bytes), perf_key)


def test_the_gap_starts_at_2_gib_and_ends_below_2_to_the_31_elements(save):
    keys = [f"1-1-1-1x1-1-1-1-{batch}-0x0-1x1-1x1-0-NCHW-FP16-W" for batch in (2**30 - 1, 2**30, 2**31 - 1, 2**31)]
    entries = {key: {"ConvHipImplicitGemmWrwV4R4Xdlops": 1} for key in keys} | {keys[2]: {GEMM: 1, CK: 2}, KEY: TUNED}
    found = miopen.audit(save(entries | {f"{SMALL}-Bias": TUNED}), [], pytest.fail)
    assert [(x.key, x.ck_listed, x.ck_winner, x.fallback) for x in found.size_gap] == [
        (KEY, True, True, GEMM),
        (keys[2], True, False, None),
        (keys[1], False, False, None),
    ]
    assert (round(found.size_gap[0].slowdown, 2), found.missing_perf_rows) == (1.84, None)
    assert f"not checked: 1, such as {SMALL}-Bias" in found.notes[0]


def in_sqlite(path):
    columns = (
        "layout, data_type, direction, spatial_dim, in_channels, in_h, in_w, in_d, fil_h, fil_w, fil_d, out_channels, "
        "batchsize, pad_h, pad_w, pad_d, conv_stride_h, conv_stride_w, conv_stride_d, dilation_h, dilation_w, "
        "dilation_d, bias, group_count"
    )
    fields = PERF_KEY.split("x")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE config (id, {columns})")
        database.execute(f"INSERT INTO config VALUES (9{', ?' * 24})", fields[-3:] + fields[:-3])
        database.execute(f"CREATE TABLE perf_db AS SELECT 9 AS config, '{CK}' AS solver, 'Tile<64, 8>+2' AS params")
    return path.read_bytes()


@pytest.mark.parametrize("ending", ["db.txt", "cd.pdb.txt", "db", "db.bz2"])
def test_a_tunable_winner_needs_its_own_row_in_the_perf_db_beside_it(save, tmp_path, ending):
    if ending.endswith("txt"):
        save(f"{PERF_KEY if ending == 'db.txt' else KEY}={CK}:Tile<64, 8>+2\n", f"gfx1.{ending}")
    else:
        raw = in_sqlite(tmp_path / "made")
        save(raw if ending == "db" else bz2.compress(raw), f"gfx1.{ending}")
    entries = {KEY: TUNED, SMALL: TUNED, f"{SMALL}_g2": {GEMM: 1, CK: 2}}
    found = miopen.audit(save(entries), [], pytest.fail)
    assert [(x.key, x.solver) for x in found.missing_perf_rows] == [(SMALL, CK)]
    (record,) = miopen_db.read(tmp_path / f"gfx1.{ending}", pytest.fail).records
    assert (record.solution, record.time_us, record.details) == (CK, None, {"config": "Tile<64, 8>+2"})
    other = miopen.audit(save({KEY: {"ConvAsmBwdWrW3x3": 1}}), [], pytest.fail)
    assert [x.perf_key for x in other.missing_perf_rows] == [PERF_KEY]


def test_a_users_winner_may_have_its_row_in_either_perf_db(save):
    path = save({KEY: TUNED}, "gfx1.HIP.3_2_0.ufdb.txt")
    own, system = save("", "gfx1.HIP.3_2_0.udb.txt"), save(f"{PERF_KEY}={CK}:1\n", "system")
    alone = miopen.audit(path, [], pytest.fail)
    assert (len(alone.missing_perf_rows), alone.perf_dbs, "--perf-db" in alone.notes[0]) == (1, [str(own)], True)
    assert miopen.audit(path, [own, system], pytest.fail).missing_perf_rows == []


CLEAN = text({KEY: TUNED})
OLD_FORM = f"{KEY}=" + ";".join(f"{ALGORITHM}:{name},{ms},64,rocBlas,not used" for name, ms in TUNED.items())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        OLD_FORM + "\n",
        CLEAN.replace("\n", ";\r\n\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        f"[rank=0] 12:{CLEAN}",
    ],
)
def test_a_find_db_reads_the_same_however_it_was_saved(save, content):
    found = miopen_db.read(save(content), pytest.fail)
    assert (found.format, found.records[0].details) == (
        "miopen-find-db",
        {"workspace_bytes": 64, "algorithm": ALGORITHM},
    )
    assert [(x.key, x.dtype, x.solution, x.time_us) for x in found.records] == [
        (KEY, "fp16", solver, time_us) for solver, time_us in ((CK, 50690), (GEMM, 93505.5), (NAIVE, 900000))
    ]


def test_decimal_commas_and_joined_lines_are_not_misread(save):
    for line in (f"{SMALL}={CK}:50,69,0,miopenConvolutionFwdAlgoGEMM\n", text({SMALL: TUNED}).rstrip() + CLEAN):
        warnings = []
        assert miopen.audit(save(line), [], warnings.append).keys == 0
        assert "line 1: damaged" in warnings[0]


def test_a_line_cut_inside_an_item_loses_no_winner(save):
    old, line = save({KEY: TUNED, SMALL: TUNED}, "old"), text({SMALL: TUNED})
    for length in range(line.index(CK) + 1, line.index(f";{NAIVE}")):
        warnings = []
        found = miopen.diff(old, save(CLEAN + line[:length]), warnings.append)
        assert (found.lost_winners, found.removed_keys) == ([], [SMALL])
        assert "line 2: damaged or cut short" in warnings[0]
    assert miopen.diff(old, save(CLEAN + line.rstrip()), pytest.fail).removed_keys == []
    miopen.diff(old, save(CLEAN + line[: line.index(CK)]), warnings.append)
    assert "line 2 has no line end" in warnings[-1]


def test_a_key_may_have_a_negative_size(save):
    key = PERF_KEY.replace("x222x222", "x-5x-5")
    assert miopen_db.read_perf_db(save(f"{key}={CK}:1\n"), pytest.fail) == {(key, CK): "1"}


def test_the_manual_shows_real_output(save):
    old, new = save({KEY: TUNED}), save({KEY: {GEMM: 93.5055}}, "new")
    for lines in report.diff(miopen.diff(old, new, pytest.fail)), report.audit(miopen.audit(old, [], pytest.fail)):
        assert "\n".join(lines) in (ROOT / "docs/stale-tuning-database.md").read_text()


def test_the_first_of_two_lines_for_a_key_counts(save):
    warnings = []
    found = miopen_db.read_find_db(save(f"$ cat it\n{CLEAN}{text({KEY: {GEMM: 1}})}"), warnings.append)
    assert found == {KEY: TUNED}
    assert [x.split(": ")[1] for x in warnings] == ["line 1", "line 3"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes", "a=b\n", "not an MIOpen database"),
        ("log", f"MIOpen(HIP): Info2 [Find] {CLEAN}", "not an MIOpen database"),
        ("rows", f"{PERF_KEY}={CK}:1,2,3\n", "a perf-db, which holds no times"),
        ("cut.bz2", bz2.compress(CLEAN.encode())[:40], "cannot be unpacked"),
        ("plain.bz2", CLEAN, "cannot be unpacked"),
        ("other.db", b"SQLite format 3\0" + bytes(200), "not an MIOpen perf-db"),
    ],
)
def test_another_kind_of_file_is_named(save, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        miopen.audit(save(content, name), [], pytest.fail)


def test_the_commands_need_neither_linux_nor_scipy(save):
    absent = ("fcntl", "termios", "pwd", "grp", "resource", "pty", "psutil", "pynvml", "scipy")
    program = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
    program += "runpy.run_module('gemmscope', run_name='__main__')"
    old, new = save({KEY: TUNED}), save(bz2.compress(text({KEY: {GEMM: 93.5055}}).encode()), "new.bz2")

    def run(*arguments):
        return subprocess.check_output([sys.executable, "-c", program, "miopen", *arguments], text=True)

    (lost,) = json.loads(run("diff", old, new, "--json"))["lost_winners"]
    assert (lost["key"], lost["before"], lost["after"], round(lost["slowdown"], 2)) == (KEY, CK, GEMM, 1.84)
    assert f"  {KEY}\n    {CK} -> {GEMM}: 1.84×\n" in run("audit", old)
    assert "absent: No such file" in gemmscope("miopen", "audit", old, "--perf-db", "absent", status=2).stderr


def logged(name):
    return (ROOT / "tests/tool_files" / name).read_text().splitlines()


def refusals(lines):
    return [(x.details.get("db_key", x.key), x.solution) for x in tool_files.scan(lines).records if x.fallback]


REAL_KEY = "64-14-14-1x1-64-14-14-16-0x0-1x1-1x1-0-NCHW-FP16-F"
REAL_PERF_KEY = "2x64x14x14x1x1x1x1x64x16x0x0x0x1x1x0x1x1x0x0x1xNCHWxFP16xF"
XDLOPS, INVALID = "ConvHipImplicitGemmForwardV4R4Xdlops", "256,256,8,128,128,8,0,1,8"


@pytest.mark.parametrize(
    ("name", "absent", "key", "solver"),
    [
        ("miopen-immediate.log", "nothing", REAL_KEY, XDLOPS),
        ("miopen-immediate.log", "Command [", REAL_PERF_KEY, XDLOPS),
        ("miopen-immediate.log", "Info [", None, XDLOPS),  # the command before the warning is another problem's
        ("miopen-immediate.log", "[GetValues]", None, XDLOPS),
        ("miopen-obsolete.log", "nothing", REAL_KEY, XDLOPS),
        ("miopen-obsolete.log", "Info [", REAL_KEY, "an unnamed solver"),
    ],
)
def test_a_refused_row_is_blamed_on_its_own_problem_or_on_none(name, absent, key, solver):
    assert refusals(line for line in logged(name) if absent not in line) == [(key, solver)]


def test_the_driver_and_the_log_give_a_problem_one_name():
    assert len({x.key for x in tool_files.scan(logged("miopen-obsolete.log")).records}) == 1


def test_a_solver_that_the_driver_cannot_name_is_unknown():
    (record,) = tool_files.scan(logged("miopen-unknown-solver.txt")).records
    assert (record.solution, record.correct) == (None, True)
    assert record.details["db_key"] == "8-4-6-7-1x2x3-16-4-7-7-2-0x1x2-1x1x1-1x1x2-0-NCDHW-FP32-F"


@pytest.mark.parametrize("flags", ["-z same", "--in_cast_type fp8", "-m trans", "-b 1", "..."])
def test_a_command_that_may_be_of_another_key_gets_none(flags):
    command, *rest = logged("miopen-unknown-solver.txt")
    assert "db_key" not in tool_files.scan([f"{command} {flags}", *rest]).records[0].details


@pytest.fixture
def clean(tmp_path):
    def write(path, *perf_dbs, logs=(), folder=tmp_path / "clean"):
        return miopen.audit(path, perf_dbs, lambda warning: None, logs, folder)

    return write


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", ";\n"])
def test_a_clean_copy_keeps_every_other_byte(save, clean, end):
    in_gap = [KEY.replace("-512-", f"-{batch}-") for batch in range(513, 517)]
    others = (
        f"caf\xe9\n\n{text({SMALL: TUNED, f'{KEY}-Bias': TUNED})}"
        f"{in_gap[0]}={CK}:50,69,0,{ALGORITHM}\n{text({in_gap[1]: TUNED}).rstrip()}{text({in_gap[2]: TUNED})}"
    )
    old = f"{others}{CLEAN}{text({in_gap[3]: {CK: 1}})}{OLD_FORM}"
    old_form = ";".join(item for item in OLD_FORM.split(";") if CK not in item)  # a repeated key may come to count
    new = f"{others}{text({KEY: {GEMM: 93.5055, NAIVE: 900}})}{old_form}"
    old, new = (x.replace("\n", end).encode("latin-1") for x in (old, new))
    (copy,) = clean(path := save(old)).written
    assert (Path(copy.path).read_bytes(), path.read_bytes()) == (new, old)
    assert [(x.key, x.solver, x.reason) for x in copy.left_out] == [(x, CK, "size_gap") for x in (KEY, in_gap[3], KEY)]


@pytest.mark.parametrize("ending", ["db.txt", "db.txt.bz2", "cd.pdb.txt", "db", "db.bz2"])
def test_each_kind_of_perf_db_is_cleaned_with_its_find_db(save, clean, tmp_path, ending):
    key = KEY if "pdb" in ending else PERF_KEY
    raw = f"{key}={CK}:Tile<64, 8>+2;ConvAsmBwdWrW3x3:1,2\n".encode()
    if "txt" not in ending:
        in_sqlite(tmp_path / "made")
        with contextlib.closing(sqlite3.connect(tmp_path / "made")) as database, database:
            database.execute("INSERT INTO perf_db VALUES (9, 'ConvAsmBwdWrW3x3', '1,2')")
        raw = (tmp_path / "made").read_bytes()
    raw = bz2.compress(raw) if ending.endswith("bz2") else raw
    source = save(raw, f"gfx1.{ending}")
    found = clean(save(bz2.compress(CLEAN.encode()), "gfx1.HIP.fdb.txt.bz2"))
    find_db, perf_db = (tmp_path / "clean" / x for x in ("gfx1.HIP.fdb.txt", f"gfx1.{ending.removesuffix('.bz2')}"))
    assert find_db.read_text() == text({KEY: {GEMM: 93.5055, NAIVE: 900}})
    assert (miopen_db.read_perf_db(perf_db, pytest.fail), source.read_bytes()) == (
        {(key, "ConvAsmBwdWrW3x3"): "1,2"},
        raw,
    )
    setting = shell.local()[0].setting("MIOPEN_SYSTEM_DB_PATH", str(tmp_path / "clean"), export=False)
    assert setting in map(str.strip, report.audit(found))


def test_what_may_be_sound_stays(save, clean, tmp_path):
    save(f"{PERF_KEY}={CK}:Xdl_CShuffle_Large_Tensor<64>\n", "gfx1.db.txt")
    found = clean(save({KEY: TUNED, SMALL: TUNED}))  # the second has no row
    assert (found.written, (tmp_path / "clean").exists()) == ([], False)
    assert "nothing was written" in " ".join(report.audit(found)) and "Large_Tensor instance: 1" in found.notes[0]

    # With a stride, two sizes of input share a row.
    inside, outside = (f"1-1-1-1x1-1-{side}-{side}-{2**28}-0x0-2x2-1x1-0-NCHW-FP16-W" for side in (2, 1))
    save(f"{miopen_key.parse(inside).perf_key()}={CK}:1\n", "gfx1.db.txt")
    find_db, perf_db = clean(save({inside: TUNED, outside: TUNED})).written
    assert ([x.key for x in find_db.left_out], perf_db.left_out) == ([inside], [])


def test_with_a_log_only_the_refused_rows_go(save, clean):
    other = REAL_PERF_KEY.replace("x16x", "x8x")
    kept = f"{other}={XDLOPS}:{INVALID}\n{PERF_KEY}={CK}:1\n"
    own = save(f"{REAL_PERF_KEY}={XDLOPS}:{INVALID}\n{kept}", "gfx1.HIP.3_4_0_.udb.txt")
    system = save(f"{REAL_PERF_KEY}={XDLOPS}:64,64,8\n", "gfx1.db.txt")
    path = save({KEY: TUNED, REAL_KEY: {XDLOPS: 1, NAIVE: 2}}, "gfx1.HIP.3_4_0_.ufdb.txt")
    lines = logged("miopen-immediate.log")

    vague = clean(path, own, system, logs=[save("\n".join(x for x in lines if "Info [" not in x), "log")])
    assert (vague.written, "MIOPEN_LOG_LEVEL=5" in " ".join(report.audit(vague))) == ([], True)
    found = clean(path, own, system, logs=[save("\n".join(lines), "log")])
    assert [Path(x.path).read_text() for x in found.written] == [path.read_text(), kept, system.read_text()]
    assert [x.variable.split("_")[1] for x in found.written] == ["USER", "USER", "SYSTEM"]
    with pytest.raises(InputError, match="has no line of MIOpen's log"):
        clean(path, logs=[own])


def test_a_ck_winner_that_the_log_refuses_in_the_gap_leaves_both_files(save, clean):
    save(f"{PERF_KEY}={CK}:Instance<64, 16>+4\n", "gfx1.db.txt")
    found = clean(save({KEY: TUNED}), logs=[ROOT / "tests/tool_files/miopen.log"])
    assert [[(x.key, x.reason) for x in copy.left_out] for copy in found.written] == [
        [(KEY, "size_gap")],
        [(PERF_KEY, "refused")],
    ]


@on_linux
def test_nothing_is_written_in_place_or_over_a_file(save, clean, tmp_path):
    path, perf_db = save(CLEAN), save(f"{PERF_KEY}={CK}:1\n", "gfx1.db.txt")
    for name in ("hard", "soft", "dangling"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "hard" / perf_db.name).hardlink_to(perf_db)
    (tmp_path / "soft" / path.name).symlink_to(path)
    (tmp_path / "dangling" / path.name).symlink_to(tmp_path / "absent")
    wide = save(CLEAN.encode("utf-16"), "wide")

    def files():
        return {x: x.is_file() and x.read_bytes() for x in (*tmp_path.glob("*"), *tmp_path.glob("*/*"))}

    before = files()
    for folder, cause in {
        ".": "never cleaned in place",
        "link": "never cleaned in place",
        "hard/..": "never cleaned in place",
        "absent/..": "never cleaned in place",
        "hard": "never overwritten",
        "soft": "never overwritten",
        "dangling": "never overwritten",
        path.name: "not a folder",
        f"{path.name}/below": "Not a directory",
    }.items():
        with pytest.raises(InputError, match=cause):
            clean(path, folder=tmp_path / folder)
    with pytest.raises(InputError, match="never cleaned in place"):
        clean(tmp_path / "soft" / path.name, folder=tmp_path)
    with pytest.raises(InputError, match="two of the databases"):
        clean(path, perf_db, tmp_path / "hard" / perf_db.name)
    with pytest.raises(InputError, match="wide: has zero bytes, as UTF-16 does"):
        clean(wide)
    assert files() == before


def test_a_full_disk_leaves_no_half_database(save, clean, tmp_path, monkeypatch):
    def fill_up(source, file):
        if file.name.endswith(".db.txt"):
            raise OSError(28, "No space left on device")

    save(f"{PERF_KEY}={CK}:1\n", "gfx1.db.txt")
    monkeypatch.setattr("shutil.copyfileobj", fill_up)
    with pytest.raises(InputError, match="clean: No space left"):
        clean(save(CLEAN))
    assert list((tmp_path / "clean").iterdir()) == []


@with_samples
@pytest.mark.parametrize(
    ("name", "kind", "keys"),
    [
        ("gfx1030_36.HIP.fdb.txt", "find", 99),
        ("gfx900_64.HIP.2_5_0.ufdb.txt", "find", 13),
        ("gfx90a68.HIP.fdb.txt", "find", 153),
        ("gfx942130.HIP.fdb.txt", "find", 312),
        ("gfx906_60.cd.pdb.txt", "perf", 100),
        ("gfx942130.db.txt", "perf", 307),
    ],
)
def test_real_databases_are_read_whole(name, kind, keys):
    content = (SAMPLES / name).read_text()
    found = miopen_db.read(SAMPLES / name, pytest.fail)
    assert miopen_db.kind_of(content.splitlines()[:1])
    assert (found.format, len({x.key for x in found.records})) == (f"miopen-{kind}-db", keys)
    assert len(found.records) == keys + content.count(";")
    assert all((x.time_us is None) == (kind == "perf") and not x.solution.startswith("miopen") for x in found.records)


@with_samples
def test_real_databases_are_audited():
    gfx942, gfx90a = (miopen.audit(SAMPLES / f"{x}.HIP.fdb.txt", [], pytest.fail) for x in ("gfx942130", "gfx90a68"))
    assert (len(gfx942.size_gap), gfx942.missing_perf_rows, gfx942.notes) == (5, [], [])
    assert (len(gfx90a.size_gap), gfx90a.missing_perf_rows, gfx90a.notes) == (36, None, [])
    assert not miopen_db.kind_of((SAMPLES / "invalid_config_lines.log").read_text().splitlines())

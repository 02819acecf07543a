"""`launches` finds the slow solution in hipBLASLt's real log, and the real library obeys its override files."""

import itertools
import json

import pytest
import two_solutions
from null_hip import calls
from test_real_overrides import record, revision
from two_solutions import LARGE, SMALL

from commands import gemmscope, json_in_process
from gemmscope.external.tools import hipblaslt_override


def test_case_2_from_launch_to_forced_confirmation(machine):
    fast, *_, slow = sorted(machine.fresh(calls.solutions, "hipblaslt", LARGE, 16), key=lambda x: x.seconds)
    small, built = machine.fresh(calls.solutions, "hipblaslt", SMALL, 2), machine.fresh(revision)
    for number, (x, y) in enumerate(itertools.product((fast, slow), small)):
        pins = [record("hipblaslt", LARGE, x.solution), record("hipblaslt", SMALL, y.solution)]
        (machine.folder / f"chance-{number}").write_text(hipblaslt_override.text(built, pins))

    kept = machine.folder / "fast.txt"
    flags = ("-n", 14, "--pattern", r"took ([\d.]+) ms", "--override-file", kept, "--json")
    program = (machine.python, two_solutions.__file__, machine.folder)
    summary = json.loads(gemmscope("launches", *flags, "--", *program, env=machine.environment).stdout)

    found = summary["launches"]
    assert [(x["problem"], x["tracks"]) for x in found["choices"]] == [
        ("bf16 8192×1034×5120 T,N", True),
        ("bf16 512×77×768 N,N", False),
    ]
    assert [found["choices"][0][side] for side in ("fast", "slow")] == [[str(x.solution)] for x in (fast, slow)]
    assert [x["candidate"] for x in summary["comparisons"]] == ["slow", "forced-slow"]
    for comparison in summary["comparisons"]:
        assert comparison["verdict"] == "kernel_selection"
        assert comparison["time_ratio"]["value"] == pytest.approx(slow.seconds / fast.seconds, rel=0.02)
    assert (found["confirmed"], found["override_file"]) == (True, str(kept))
    assert machine.fresh(calls.defaults, "hipblaslt", [LARGE], HIPBLASLT_TUNING_OVERRIDE_FILE=kept) == [fast]
    assert "keep it on a local disk" in " ".join(summary["notes"])


@pytest.mark.parametrize("architecture", ["gfx1201"])
def test_case_2_from_two_saved_logs(machine):
    offered = machine.fresh(calls.solutions, "hipblaslt", LARGE, 16)
    default, built = machine.fresh(calls.defaults, "hipblaslt", [LARGE]), machine.fresh(revision)
    picks, logs = [x for x in offered if [x] != default][:2], [machine.folder / x for x in ("fast.log", "slow.log")]

    def launch(override, log, mask=160):
        variables = {"HIPBLASLT_TUNING_OVERRIDE_FILE": override, "HIPBLASLT_LOG_FILE": log, "HIPBLASLT_LOG_MASK": mask}
        return machine.fresh(calls.defaults, "hipblaslt", [LARGE, SMALL], **variables)[0]

    def pin(folder, given):
        return json_in_process("inspect", *logs, "--pin", machine.folder / folder, "--hipblaslt-revision", given)

    for pick, log in zip(picks, logs, strict=True):
        chance = machine.folder / "chance"
        chance.write_text(hipblaslt_override.text(built, [record("hipblaslt", LARGE, pick.solution)]))
        launch(chance, log)
    found, again = pin("pins", built), machine.folder / "again.log"
    assert [x["facts"] for x in found["files"]] == [{}, {}]  # so no revision
    assert [launch(x["file"], again) for x in found["pins"]] == picks
    assert not json_in_process("inspect", found["pins"][1]["file"], again)["differences"]

    # With another revision it is ignored, and the check that `inspect` advises shows that.
    ignored = pin("other", "0123abcd")["pins"][0]["file"]
    assert [launch(ignored, again, 161)] == default
    checked = json_in_process("inspect", ignored, again)
    assert checked["differences"] and "git version are not the same" in checked["files"][1]["notes"][0]

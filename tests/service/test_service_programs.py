"""`watch` and `compare` from the service's config."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from rig import QUICK, daily_from_now, outcome, submit, validate

from amd_tree import AmdTree
from commands import wait_for
from gemmscope.jobs import gpus
from gemmscope.model.errors import InputError
from gemmscope.service import admission, config
from gemmscope.service.channel import ask

SECRET = "s3cr3t-of-the-owner"


def loaded(folder, text):
    (folder / "c.yaml").write_text(text)
    return config.load(folder / "c.yaml").config


def test_a_scheduled_comparison_is_a_job_like_any_other(service, broker, subscribe, home):
    (service.folder / "model").mkdir()
    (service.folder / "model/step").write_text('echo "took $(($1 * SCALE)).000 ms $API_TOKEN"')
    pair = {"compare": ["sh step 10", f"sh step 20 --token {SECRET} --data /home/alice"], "launches": 2}
    pair |= {"directory": "model", "pattern": r"took (\S+)", "warmup": 0, "env": {"API_TOKEN": SECRET}}
    pair["env"] |= {"CUDA_CACHE_PATH": "/home/alice/cc", "HF_TOKEN": "hush3"}
    experiments = {"pair": pair, "fails": {"watch": "cat; echo $API_TOKEN $HF_TOKEN; exit 3", "env": pair["env"]}}
    experiments["odd"] = {"watch": "echo took $HF_TOKEN", "pattern": pair["pattern"], "env": pair["env"]}
    experiments |= {"gone": {"watch": "true"}, "lost": {"watch": "true", "directory": "alice"}}
    settings = {"mqtt": {"port": broker.port, "accept_jobs": True}, "jobs": {"env": {"SCALE": "2"}}}
    broker.start()
    client = subscribe()
    service.start(**settings, experiments=experiments, schedules=daily_from_now("pair"))
    (event,) = wait_for(lambda: [x for x in client.on("/events") if x["event"] == "history"])
    validate(event, "event")
    summary = client.first(f"{event['run_id']}/summary")
    assert [(x["name"], x["time_us"]) for x in summary["arms"]] == [("command-1", 20_000), ("command-2", 40_000)]
    assert (summary["name"], [x["arm"] for x in event["series"]]) == ("pair", ["command-1", "command-2"])

    ask("pause")
    for name, asked in (("named", "fails"), ("brought", {"watch": "true"})):
        client.send({"id": name, "expires": "2099-01-01T00:00:00Z", "experiment": asked})
    assert "only the service's config may hold a command" in client.first("replies/brought")["reason"]
    fails, gone, lost = client.first("replies/named")["run_id"], submit("gone"), submit("lost")
    odd = submit("odd")
    service.stop()
    del experiments["gone"]
    service.start(**settings, experiments=experiments)
    assert f"ended with status 3; see failures/{fails}.txt" in outcome(fails)["error"]
    assert "(hidden) hush3" in (home / f"failures/{fails}.txt").read_text()
    assert "not a usable time" in outcome(odd)["error"]
    assert outcome(gone)["error"] == "the service's config no longer has a program 'gone'"
    assert "directory: No such file" in outcome(lost)["error"]
    kept = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in x for x in [*kept, service.log.encode(), *(x for _, x in client.heard)])
    client.first(f"{odd}/summary")
    told = [service.log.encode(), *(x for _, x in client.heard), *map(Path.read_bytes, home.glob("runs/*"))]
    assert not any(word in x for x in told for word in (b"alice", b"hush3"))


def test_a_watched_program_stays_on_its_gpu_yields_and_ends_with_its_runner(service, tmp_path):
    tree, launches = AmdTree(tmp_path / "sys"), tmp_path / "launches"
    tree.mi300("0000:18:00.0")  # their own, so that no other test holds their locks
    gpu = tree.mi300("0000:19:00.0")

    def launch(number):
        wait_for(lambda: launches.exists() and launches.read_text().count("\n") == number)
        pid, *visible = launches.read_text().splitlines()[-1].split()
        assert visible == ["1"]
        tree.start_process(int(pid), gpu)
        return psutil.Process(int(pid)), ask("status")["jobs"][0]["run_id"]

    script = "echo $$ $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES >> launches; exec sleep 100"
    service.start(
        env=os.environ | {"GEMMSCOPE_SYSFS_ROOT": str(tree.root), "HIP_VISIBLE_DEVICES": "0"},
        experiments={"long": {"watch": script, "probe": False}},
        schedules=daily_from_now("long", device=gpu.address),
    )
    program, first = launch(1)
    tree.start_process(os.getpid(), gpu)
    assert (outcome(first)["error"], program.is_running()) == ("stopped by: yield", False)
    tree.end_process(os.getpid()), tree.end_process(program.pid)
    program, second = launch(2)
    program.parent().send_signal(signal.SIGKILL)
    assert outcome(second)["error"] == "its process was killed"
    wait_for(lambda: not program.is_running() or program.status() == psutil.STATUS_ZOMBIE, 20)


def test_nvidia_cards_are_counted_by_address():
    cards = [SimpleNamespace(address=f"0000:0{n}:00.0", vendor="nvidia" if n > 1 else "amd") for n in (3, 1, 2)]
    shown = gpus.only_visible(cards[0], cards, cards[0].address)
    assert {x: value for x, value in shown.items() if value} == {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", gpus.MASKS[0]: "1"}


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("asked", [{"watch": "x"}, {"Compare": ["x", "y"]}, QUICK | {"program": "own"}])
def test_no_request_brings_a_command(tmp_path, asked, trusted):
    with pytest.raises(InputError, match=r"may hold a command|program: unknown key"):
        admission.job(asked, loaded(tmp_path, "experiments: {own: {watch: x}}"), "submit", trusted)


def test_a_stored_job_cannot_alter_a_command_which_may_stand_in_its_own_file(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/own.yaml").write_text("watch: ./serve\nfor: 2min")
    settings = loaded(tmp_path, "experiments: {own: model/own.yaml}")
    job = admission.job("own", settings, "mqtt", trusted=False)
    assert "serve" not in json.dumps(job.experiment)
    job.experiment.update(watch="other", env={"BASH_ENV": "other"}, directory="/")
    order = admission.work(job, settings, "cpu")["program"]
    assert [order[x] for x in ("watch", "for", "env", "directory")] == ["./serve", 120, {}, str(tmp_path / "model")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("compare: x", "line 2: experiments.a: compare needs 2 to 16"),
        ("compare: [x, y]\n    names: one", "names: needs 2 different"),
        ("watch: x\n    pattern: ms", "pattern: needs exactly one group"),
        ("watch: x\n    warmup: 1", "line 4: experiments.a.warmup: unknown key"),
        ("watch: x\n    for: ever", "experiments.a.for: 'ever' is not a time"),
        ("watch: x\n    env: {CUDA_VISIBLE_DEVICES: 1}", "choose that with `device`"),
        (f"watch: x\n    env: TOKEN={SECRET}", "env: must be a mapping"),
        (f"compare: [x, curl -H Key: {SECRET}]", r"compare\[1\]: must be one command"),
    ],
)
def test_a_fault_is_named_at_once_and_without_secrets(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as raised:
        loaded(tmp_path, f"experiments:\n  a:\n    {text}")
    assert SECRET not in str(raised.value)

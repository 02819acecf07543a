"""The shipped examples for Slurm and Prometheus. Slurm's own programs are stood in for."""

import json
import os
import subprocess

import pytest
from rig import tool

from commands import ROOT


@pytest.fixture
def run(tmp_path):
    for name, body in (("gemmscope", 'echo "$@"; exit $STATUS'), ("sinfo", "printf 'b\\na\\nb\\n'")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    base = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "JOBS_FOLDER": str(tmp_path / "jobs")}
    return lambda name, *words, **env: subprocess.check_output(
        [ROOT / "config/slurm" / name, *words], env=base | env, text=True
    )


def test_a_node_resumes_only_after_its_last_job(run):
    steps = (("prolog", "1"), ("prolog", "2"), ("epilog", "1"), ("epilog", "2"))
    said = [run("prolog-epilog", SLURM_SCRIPT_CONTEXT=f"{x}_slurmd", SLURM_JOB_ID=job, STATUS="1") for x, job in steps]
    assert said == [
        *(f"pause --keep-sampling\nmark start slurm-{job}\n" for job in "12"),
        "mark stop --no-summary slurm-1\n",
        "mark stop --no-summary slurm-2\nresume\n",
    ]


def test_idle_nodes_are_chosen(run):
    assert run("check-idle-nodes", "x.yaml", STATUS="0") == "fleet run --nodes a,b x.yaml\n"


def test_prometheus_compares_a_gpu_with_its_like_alone(tmp_path):
    series = []
    for node, model, time_s in (("a", "X", 1), ("b", "X", 1.05), ("slow", "X", 1.3), ("older", "Y", 3)):
        at = f'instance="{node}",device="0"'
        series.append({"series": f'gemmscope_gpu_info{{{at},name="{model}"}}', "values": "1 1"})
        series.append(
            {"series": f'gemmscope_arm_time_seconds{{{at},configured="true"}}', "values": f"{time_s} {time_s}"}
        )
    firing = {"expr": 'count by (instance) (ALERTS{alertname="GemmSlowerThanItsLike"})', "eval_time": "1m"}
    firing["exp_samples"] = [{"labels": '{instance="slow"}', "value": 1}]
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}]
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(ROOT / "config/prometheus/alerts.yml")], "tests": tests})
    )
    subprocess.run([tool("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)


def test_the_alert_on_a_held_gpu_outlasts_a_rest(tmp_path):
    series = [{"series": 'gemmscope_gpu_abnormal{cause="power_cap"}', "values": "1 0 0 1 0x30"}]
    count = 'count(ALERTS{alertname="GpuIsHeldBack",alertstate="firing"}) or vector(0)'
    firing = [
        {"expr": count, "eval_time": at, "exp_samples": [{"labels": "{}", "value": value}]}
        for at, value in (("2m", 1), ("10m", 1), ("30m", 0))
    ]
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": firing}]
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(ROOT / "config/prometheus/alerts.yml")], "tests": tests})
    )
    subprocess.run([tool("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)

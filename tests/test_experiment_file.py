"""From a file or flags to arms."""

import itertools
from collections import Counter

import pytest

from commands import ROOT, experiment
from gemmscope.experiment import stopping
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import from_file
from gemmscope.jobs.setup import safe_words
from gemmscope.model.errors import InputError
from gemmscope.workflows.flags import Request, problem_flags

PROBLEM = "problem: {m: 64, n: 32, k: 16, dtype: fp32}\n"


def load(folder, text):
    return from_file(experiment(folder, text))


def names(folder, vary):
    return [arm.name for arm in plan.arms(load(folder, f"{PROBLEM}vary: {vary}"))]


def test_only_the_problem_is_required(tmp_path):
    found = load(tmp_path, PROBLEM)
    assert (found.name, found.device, found.precision, found.problem[0].trans_a) == ("experiment", "auto", 0.01, "N")
    assert [x.name for x in plan.arms(found)] == [
        "ones-default",
        "ones-alternative",
        "normal-default",
        "normal-alternative",
    ]


@pytest.mark.parametrize("path", sorted((ROOT / "config/experiments").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_experiments_load_and_survive_flags(path):
    assert Request(path).experiments()[0] == from_file(path)


def test_the_commented_example_is_the_default_run():
    example, default = from_file(ROOT / "config/experiments/data-vs-kernel.yaml"), Request().experiments()[0]
    assert (example.problem, plan.arms(example)) == (default.problem, plan.arms(default))


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("device: 0000:03:00.0", "device", "0000:03:00.0"),
        ("device: 00000000:C1:00.0", "device", "0000:c1:00.0"),
        ("Device: CPU", "device", "cpu"),
        ("precision: 0,5 %", "precision", 0.005),
        ("precision: 2e-2", "precision", 0.02),
        ("budget: 1.5 min", "budget", 90),
        ("budget: 500ms", "budget", 0.5),
        ("name: no", "name", "no"),
        ("env: {Mixed_Case: 010, EMPTY: }", "env", {"Mixed_Case": "010", "EMPTY": ""}),
        ("launcher: docker run -v 'a b:/c' -i", "launcher", ("docker", "run", "-v", "a b:/c", "-i")),
        ("launcher: [srun, -n, 1]", "launcher", ("srun", "-n", "1")),
    ],
)
def test_values_as_people_type_them(tmp_path, line, key, value):
    assert getattr(load(tmp_path, PROBLEM + line), key) == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_saved_another_way(tmp_path, encoding):
    path = tmp_path / "saved.yaml"
    path.write_bytes("name: café\r\nproblem:\r\n\tM: 64\r\n\tN: 32\r\n\tK: 16\r\n\tdtype: Float32\r\n".encode(encoding))
    assert from_file(path) == load(tmp_path, PROBLEM + "name: café")


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in itertools.pairwise("abcdefghijk")
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROBLEM + "budgte: 5s", "line 2: budgte: unknown key; did you mean budget?"),
        (PROBLEM + "vary:\n  data:\n    - ones\n    - noise", r"line 5: vary.data\[1\]: 'noise' is not a data pattern"),
        (PROBLEM + "vary: {data: 'sparse:90'}", "line 2: vary.data: 'sparse:90': sparse takes the share of zeros"),
        (PROBLEM + "vary: {cache: cold}", "vary.cache: should be 'warm' or 'rotated' .got 'cold'"),
        (PROBLEM + "vary: {data: []}", "vary.data: .*at least 1 item"),
        (PROBLEM + "precision: 1", "precision: '1' is not a share"),
        (PROBLEM + "budget: -5s", "budget: '-5s' is not a time"),
        (PROBLEM + "device: gpu0", "device: 'gpu0' is not auto"),
        (PROBLEM + "env: {'A B': 1}", "env: 'A B' is not the name"),
        (PROBLEM + "launcher: srun 'x", "launcher: No closing quotation"),
        (PROBLEM + PROBLEM, "line 2: the key problem appears twice"),
        ("name: x\nproblem:\n  m: 1\n  n: 1\n  dtype: fp32", "line 2: problem.k: this key is required"),
        ("problem: {m: 0, n: 1, k: 1, dtype: fp32}", "problem.m: should be greater than 0"),
        ("problem: {m: 1, n: 1, k: 1, dtype: int4}", "problem.dtype: 'int4' is not a supported type"),
        ("problem: {m: 8, n: 1, k: 1, dtype: fp32, lda: 4}", "lda is 4, but the stored matrix has 8 rows"),
        ("problem: {m: 64, n: 64, k: 64, dtype: fp8}", "fp8 needs trans_a T"),
        ("name: x", "problem: this key is required"),
        ("- a", "must be a mapping"),
        ("", "holds no YAML documents"),
        ("problem: {m: 1\nname: x", "line 2: "),
        ("problem:\n  m: 1\n\tn: 1", "indent with spaces alone"),
        ("a: &a [*a]", "once aliases are expanded"),
        pytest.param(BOMB, "once aliases are expanded", id="bomb"),
        pytest.param("[" * 2000, "nested more than", id="deep"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=f"experiment.yaml: .*{message}"):
        load(tmp_path, text)


def test_flags_replace_keys_and_name_themselves(tmp_path):
    path = experiment(tmp_path, PROBLEM + "vary: {data: [ones, sine], cache: rotated}\nbudget: 9s")
    found, _ = Request(
        path, problem_flags(None, "nt", None), {"data": ["zeros"]}, {"seed": 3}, ["8x16x24"]
    ).experiments()
    problem = found.problem[0]
    assert (problem.m, problem.n, problem.k, problem.trans_b, problem.dtype) == (8, 16, 24, "T", "fp32")
    assert (found.vary.data, found.vary.cache, found.budget, found.seed) == (["zeros"], ["rotated"], 9, 3)
    with pytest.raises(InputError, match=r"^--shape: should be a valid integer"):
        Request(shapes=["big"]).experiments()


def test_arms_are_named_by_what_sets_them_apart(tmp_path):
    assert names(tmp_path, "{data: [normal, normal]}") == ["normal", "normal-2"]
    assert names(tmp_path, "{data: [ones, {a: x.npy, b: w.npy}], cache: rotated}") == ["ones", "x+w"]
    assert names(tmp_path, "{python: [/env/rocm6/bin/python, /env/rocm7/bin/python]}") == ["rocm6", "rocm7"]
    assert names(tmp_path, "{env: [{}, {A: 1}], kernel: [0, 1]}")[:2] == ["kernel0-plain", "kernel0-A=1"]


def test_too_many_arms(tmp_path):
    with pytest.raises(InputError, match="make 400 arms"):
        names(tmp_path, f"{{kernel: {list(range(20))}, data: {['ones'] * 20}}}")


def test_rounds_are_seeded_and_balanced():
    first = list(itertools.islice(stopping.orders("abcd", 1), 6))
    assert (
        first
        == list(itertools.islice(stopping.orders("abcd", 1), 6))
        != list(itertools.islice(stopping.orders("abcd", 2), 6))
    )
    places = Counter()
    for place, arm in enumerate(itertools.chain(*first)):
        places[arm] += place
    assert len(set(places.values())) == 1


@pytest.mark.parametrize(
    "words",
    [
        ["-e", "HF_TOKEN=s3cret"],
        ["--env=HF_TOKEN=s3cret"],
        ["--password", "s3cret"],
        ["--token", "s3cret=="],
        ["-e", "GH_PAT=ghp_s3cret_1"],
        ["bash", "-c", "login --token s3cret; run"],
        ["DB=host=x password=s3cret"],
        ["--export=ALL,API_KEY=s3cret,B=1"],
        ["PROXY=http://me:s3cret@proxy"],
        ["https://host/image?sig=s3cret&a=b"],
    ],
)
def test_secrets_leave_a_command_line(words):
    safe = safe_words(["docker", "-e", "A=1", *words, "image"])
    assert "s3cret" not in " ".join(safe)
    assert (safe[:3], safe[-1]) == (["docker", "-e", "A=1"], "image")

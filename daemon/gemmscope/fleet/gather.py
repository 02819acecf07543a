"""`fleet nodes`, `run` and `resume`: the fleet commands that talk to the broker."""

import contextlib
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from gemmscope import system
from gemmscope.experiment.spec.file import from_file
from gemmscope.fleet import messages
from gemmscope.fleet.messages import Status
from gemmscope.fleet.tracker import OPEN, Tracker, jobs_for
from gemmscope.model.errors import InputError, RunError, Warn, bad_input
from gemmscope.mqtt import payloads
from gemmscope.mqtt.link import Broker
from gemmscope.mqtt.operator import BrokerError, Operator
from gemmscope.service import admission, config
from gemmscope.store import database, fleet_file, home

_STATUS = "gemmscope/+/status"
_TOPICS = ("gemmscope/+/replies/+", "gemmscope/+/runs/+/summary", _STATUS)
_TURN_S, _RETRY_S = 0.2, 0.5
BROKER_PATIENCE_S = 60.0
_MAX_UNSENT = 500
_SESSION_S = 7 * 86400

Progress = Callable[[Counter[str]], None]


def broker_of(path: Path) -> Broker:
    if not (broker := config.load(path).broker):
        raise InputError(f"{path}: has no mqtt section, which names the broker")
    return broker


def nodes(broker: Broker) -> dict[str, Status]:
    heard: dict[str, Status] = {}

    def hear(topic: str, payload: bytes) -> None:
        node, levels = messages.route(topic)
        if levels and payload:  # an empty status takes a node off the list
            heard[node] = messages.status(payload)

    with contextlib.closing(Operator(broker, f"gemmscope-nodes-{secrets.token_hex(6)}", hear)) as operator:
        operator.connect([_STATUS])
    return dict(sorted(heard.items()))


def _selected(known: Sequence[str], patterns: Sequence[str]) -> list[str]:
    # A name without wildcards is selected even if the broker does not know that node.
    chosen = set() if patterns else set(known)
    for pattern in patterns:
        fitting = [pattern] if payloads.LEVEL.fullmatch(pattern) else [x for x in known if fnmatchcase(x, pattern)]
        if not fitting:
            raise InputError(f"--nodes: no node fits {pattern!r}; see `gemmscope fleet nodes`")
        chosen.update(fitting)
    if not chosen:
        raise RunError("the broker shows no node; check that services report to it, and that this account may read")
    return sorted(chosen)


def plan(experiment_file: Path, config_file: Path, patterns: Sequence[str]) -> Path:
    """Store a new fleet run without sending anything, and return its path."""
    experiment = from_file(experiment_file)
    content = experiment.model_dump(mode="json", exclude_unset=True)
    # Each node applies its own limits. Check here only for what every node would refuse, such as variables that may be
    # secret, so that it is never published.
    lenient = config.Config.model_validate({"node": "any", "jobs": {"max_budget": "365d", "max_problem": "1TB"}})
    with bad_input(experiment_file, InputError):
        admission.job(content, lenient, "mqtt", trusted=False)
    known = nodes(broker_of(config_file))
    jobs = [job for x in _selected(list(known), patterns) for job in jobs_for(x, known.get(x), experiment.device)]
    meta = {"run_id": home.new_run_id(), "name": experiment.name, "started_s": time.time(), "experiment": content}
    return fleet_file.create(meta | {"config": str(config_file.absolute())}, jobs)


def _converse(operator: Operator, tracker: Tracker, deadline_s: float, progress: Progress) -> None:
    while True:
        due = list(tracker.due(_MAX_UNSENT - operator.unsent))
        tracker.save()  # before anything is sent or acknowledged, so that this process may die at any point
        operator.acknowledge()
        progress(counts := tracker.counts)
        if time.monotonic() > deadline_s or not any(counts[state] for state in OPEN):
            return
        for job, payload in due:
            operator.send(f"{payloads.root(job.node)}/jobs", payload, partial(tracker.forbidden, job))
        operator.listen(_TURN_S)


def follow(path: Path, config_file: Path | None, timeout_s: float, progress: Progress, warn: Warn) -> None:
    """Continue a stored fleet run until every job has ended or been given up."""
    deadline_s, reached, error, lost_s = time.monotonic() + timeout_s, False, None, 0.0
    with database.failures(path):
        lock = path.with_suffix(".lock").open("a")
    with lock, contextlib.closing(fleet_file.FleetFile(path)) as file:
        if not system.try_file_lock(lock):
            raise RunError(f"another process is following the fleet run {path.stem}")
        broker, tracker = broker_of(config_file or Path(file.meta["config"])), Tracker(file, timeout_s)
        while not reached or (error and time.monotonic() < min(deadline_s, lost_s + BROKER_PATIENCE_S)):
            operator = Operator(broker, f"gemmscope-fleet-{path.stem}", tracker.hear, _SESSION_S)
            try:
                tracker.connecting()
                operator.connect(_TOPICS)
                reached, error = True, None
                _converse(operator, tracker, deadline_s, progress)
            except BrokerError as failure:
                if not reached:
                    raise
                if not error:
                    lost_s = time.monotonic()
                    warn(f"{failure}. Trying again.")
                error = str(failure)
                time.sleep(_RETRY_S)
            finally:
                operator.close(forget=not tracker.needs_the_broker)
        tracker.time_out(error)
        tracker.save()

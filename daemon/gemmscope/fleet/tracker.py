"""Tracks the state of each job of a fleet run, and decides what to send next.

A job's id never changes, and a node runs each id only once. So a job is simply resent until its summary arrives: the
node accepts it, reports its progress, or sends the summary again.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from gemmscope.fleet import messages
from gemmscope.fleet.messages import NodeSummary, Reply, Status
from gemmscope.mqtt import payloads
from gemmscope.mqtt.operator import MAX_PACKET_BYTES
from gemmscope.store.fleet_file import FleetFile, FleetJob

OPEN = ("sent", "queued", "running")
ASK_PERIOD_S = 5.0
PATIENCE_S = 45.0  # a node may take 30 s to reconnect to its broker
_ASKS_A_SECOND = 400
_MAX_STRAYS = 8
_ITS_TURN = "another job"


def jobs_for(node: str, status: Status | None, device: str) -> list[FleetJob]:
    if not status or status.state != "online":
        cause = "the broker has never heard of it" if not status else "its status cannot be read"
        return [FleetJob(node, reason=None if status and status.state == "offline" else cause)]
    devices = [gpu.device for gpu in status.gpus or []] if device == "auto" else []
    return [FleetJob(node, x, "sent", recalls=status.gpus is not None) for x in dict.fromkeys(devices or [device])]


class Tracker:
    def __init__(self, file: FleetFile, timeout_s: float) -> None:
        self._file, self._experiment = file, file.meta["experiment"]
        self._prefix = f"{payloads.FLEET_PREFIX}{file.meta['run_id']}."
        # A job must expire before nodes forget its first attempt, or they could run it again.
        self._expires_s = min(time.time() + timeout_s, file.meta["started_s"] + payloads.FLEET_MEMORY_S)
        self._nodes: dict[str, dict[str, FleetJob]] = {}
        self._online: set[str] = set()
        self._heard_s: dict[FleetJob, float] = {}
        self._asked_s: dict[FleetJob, float] = {}
        self._changed: set[FleetJob] = set()
        self._summaries: list[tuple[str, str, str]] = []
        self._connected_s = time.monotonic()
        for job in file.jobs:
            self._nodes.setdefault(job.node, {})[job.device] = job
            if job.state in ("refused", "timed_out"):  # worth another try, if its node turns out to be online
                job.state = "offline"
        # Summaries that match no job yet, by node and run id. A summary can overtake the reply that names its run, and
        # a node of the first release sends it only once.
        self._strays: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        if nameless := {job.node for job in file.jobs if not job.recalls and not job.run_id}:
            for node, run_id, text in (row for row in file.summaries() if row[0] in nameless):
                self._strays[node][run_id] = text.encode()

    @property
    def jobs(self) -> list[FleetJob]:
        return [job for jobs in self._nodes.values() for job in jobs.values()]

    @property
    def counts(self) -> Counter[str]:
        return Counter(job.state for job in self.jobs)

    @property
    def needs_the_broker(self) -> bool:
        """Whether a summary may still come that its node cannot resend, so that the broker must keep it for us."""
        return any(not job.recalls and job.state not in ("done", "failed", "refused") for job in self.jobs)

    def _set(self, job: FleetJob, state: str, reason: str | None = None) -> None:
        if (job.state, job.reason) != (state, reason):
            job.state, job.reason = state, reason
            self._changed.add(job)

    def save(self) -> None:
        if self._changed or self._summaries:
            self._file.save(self._changed, self._summaries)
            self._changed, self._summaries = set(), []

    def connecting(self) -> None:
        # Time without a broker must not count against any node.
        self._connected_s = time.monotonic()
        self._online.clear()
        self._asked_s.clear()

    def hear(self, topic: str, payload: bytes) -> None:
        node, levels = messages.route(topic)
        match levels if node in self._nodes else []:
            case ["status"]:
                self._status(node, messages.status(payload))
            case ["replies", identity] if identity.startswith(self._prefix):
                job, reply = self._nodes[node].get(identity[len(self._prefix) :]), messages.parse(Reply, payload)
                if job and job.device and job.state not in ("done", "failed") and isinstance(reply, Reply):
                    self._reply(job, reply)
            case ["runs", run_id, "summary"]:
                self._summary(node, run_id, payload)

    def _status(self, node: str, status: Status) -> None:
        if status.state != "online":
            self._online.discard(node)
            return
        if node in self._online:
            return
        self._online.add(node)
        if "" in self._nodes[node]:
            self._nodes[node] = {x.device: x for x in jobs_for(node, status, self._experiment.get("device", "auto"))}
            self._changed.update(self._nodes[node].values())
        for job in self._nodes[node].values():
            if job.state in ("offline", *OPEN):
                self._set(job, "sent" if job.state == "offline" else job.state)
                self._heard_s[job] = time.monotonic()
                self._asked_s.pop(job, None)

    def _reply(self, job: FleetJob, reply: Reply) -> None:
        if not reply.run_id:
            self._refuse(job, reply.reason or "it gave no reason")
            return
        if not job.run_id and all(x.run_id != reply.run_id for x in self._nodes[job.node].values()):
            job.run_id = reply.run_id
            self._changed.add(job)
        if reply.run_id != job.run_id:
            return
        if reply.status == "done":  # do not reset the timeout, or we would wait for ever for a summary that cannot come
            self._set(job, job.state, f"it is done, but no summary of up to {MAX_PACKET_BYTES >> 20} MiB came")
        elif reply.status in (None, "queued", "running"):
            if reply.waiting_for in (None, _ITS_TURN):  # a pause, or another user's process, can last for days
                self._heard_s[job] = time.monotonic()
            self._set(job, reply.status or "queued", reply.waiting_for and f"it waited for {reply.waiting_for}")
        else:
            self._set(job, "failed", reply.error or reply.status)
        if early := self._strays[job.node].pop(reply.run_id, None):
            self._summary(job.node, reply.run_id, early)

    def forbidden(self, job: FleetJob, cause: str) -> None:
        self._refuse(job, f"the broker does not let this account send it: {cause}")

    def _refuse(self, job: FleetJob, reason: str) -> None:
        # An accepted job stays accepted, even if a repeat of it is refused.
        if not job.run_id:
            self._set(job, "refused", reason)

    def _summary(self, node: str, run_id: str, payload: bytes) -> None:
        jobs = self._nodes[node].values()
        job = next((job for job in jobs if job.run_id == run_id), None)
        awaited = any(not (x.recalls or x.run_id) for x in jobs) and len(self._strays[node]) < _MAX_STRAYS
        if job.state == "done" if job else not awaited:
            return
        summary = messages.parse(NodeSummary, payload)
        if isinstance(summary, NodeSummary):
            self._summaries.append((node, run_id, payload.decode(errors="replace")))
        if not job:
            self._strays[node][run_id] = payload
        elif isinstance(summary, str):
            self._set(job, "failed", f"its summary is malformed: {summary}")
        elif summary.status in (None, "done") and summary.arms:
            self._set(job, "done")
        else:
            self._set(job, "failed", summary.error or "it has no finished trial")

    def _message(self, job: FleetJob) -> bytes:
        # A node of the first release forgets an id once it has expired, so never extend the expiry for such a node.
        if not job.run_id and job.expires_s != self._expires_s and (job.recalls or not job.expires_s):
            job.expires_s = self._expires_s
            self._changed.add(job)
        # Resend an accepted job as long expired, so that a node that has lost its ledger does not run it again.
        expires = datetime.fromtimestamp(86400 if job.run_id else job.expires_s or 0, UTC).isoformat()
        experiment = self._experiment | {"device": job.device}
        return payloads.encode({"id": self._prefix + job.device, "expires": expires, "experiment": experiment})

    def due(self, most: int) -> Iterator[tuple[FleetJob, bytes]]:
        """Yield what to send now, and give up jobs that have been silent for too long."""
        waiting, now_s = [job for job in self.jobs if job.state in OPEN], time.monotonic()
        period_s = max(ASK_PERIOD_S, len(waiting) / _ASKS_A_SECOND)
        for job in waiting:
            online = job.node in self._online
            if online and job.run_id and not job.recalls:
                self._heard_s[job] = now_s  # a node of the first release cannot report progress
            elif now_s - max(self._connected_s, self._heard_s.get(job, 0.0)) > PATIENCE_S + period_s:
                self._give_up(job, job.reason or "its node stopped answering")
            elif online and most > 0 and now_s - self._asked_s.get(job, -period_s) >= period_s:
                self._asked_s[job], most = now_s, most - 1
                yield job, self._message(job)

    def _give_up(self, job: FleetJob, reason: str) -> None:
        if job.node in self._online:
            self._set(job, "timed_out", reason)
        else:
            self._set(job, "offline", "it went offline after taking the job" if job.run_id else "it went offline")

    def time_out(self, broker_error: str | None) -> None:
        for job in (job for job in self.jobs if job.state in OPEN):
            if broker_error:
                self._set(job, "timed_out", broker_error)
            else:
                self._give_up(job, job.reason or ("it had not ended" if job.run_id else "its node did not answer"))

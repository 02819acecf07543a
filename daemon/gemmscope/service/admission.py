"""Checks requests, and turns the acceptable ones into jobs."""

import json
import re
import time
from datetime import datetime
from typing import Any, NamedTuple

from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import Experiment, Vary
from gemmscope.experiment.spec.programs import ProgramSpec, kind_of
from gemmscope.formats import settings
from gemmscope.jobs.benches import miopen_driver
from gemmscope.model.errors import InputError
from gemmscope.mqtt import payloads
from gemmscope.service.config import Config
from gemmscope.store import home
from gemmscope.store.ledger import Job

_MAX_PROBLEMS, _MAX_ARMS = 16, 32
_START_UP_S = 300.0
_LOCAL_ONLY = ("python", "launcher", "env")


def _declarative(experiment: Experiment, config: Config) -> dict[str, Any]:
    """Refuse an experiment that names a program, file or variable, or is too large. Return the settings to impose."""
    limits, vary, plain = config.jobs, experiment.vary, Vary()
    local = [key for key in _LOCAL_ONLY if getattr(experiment, key)]
    local += [f"vary.{key}" for key in _LOCAL_ONLY if getattr(vary, key) != getattr(plain, key)]
    if any(isinstance(level, dict) for level in vary.data):
        local.append("operand files")
    if local:
        raise InputError(f"{', '.join(local)}: only the service's own user or its config may set that")
    sizes_bytes = [problem.gemm.size_bytes for problem in experiment.problem]
    sizes_bytes += [miopen_driver.size_bytes(miopen_driver.convolution(key)) for key in experiment.convolution]
    if len(sizes_bytes) > _MAX_PROBLEMS or len(plan.all_arms(experiment)) > _MAX_ARMS:
        raise InputError(f"a job may have {_MAX_PROBLEMS} problems and {_MAX_ARMS} arms")
    if (size_bytes := max(sizes_bytes)) > limits.max_problem:
        raise InputError(f"problem: its matrices take {size_bytes:,} bytes, and the limit is {limits.max_problem:,}")
    for key in ("budget", "trial_time", "timeout"):
        if key in experiment.model_fields_set and getattr(experiment, key) > limits.max_budget:
            raise InputError(f"{key}: the limit is {limits.max_budget:g} s")
    usual_s = plan.default_budget_s(plan.all_arms(experiment), experiment.device == "cpu") * len(sizes_bytes)
    within = experiment.budget or plan.MOST_STRETCH * usual_s <= limits.max_budget
    return {} if within else {"budget": limits.max_budget}


def job(request: object, config: Config, origin: str, trusted: bool, **facts: Any) -> Job:
    """Make a job of an experiment, or of the name of one in the config."""
    imposed: dict[str, Any] = {}
    if isinstance(request, str):
        if request not in config.experiments:
            raise InputError(f"the service's config has no experiment {request!r:.80}")
        experiment, imposed, facts["configured"] = config.experiments[request], {"name": request}, True
        if isinstance(experiment, ProgramSpec):
            return Job(home.new_run_id(), request, origin, {"program": request, "device": experiment.device}, **facts)
    elif kind_of(request):
        raise InputError("only the service's config may hold a command; ask for one of its experiments by name")
    else:
        experiment = settings.from_content(Experiment, request)
        if not trusted:
            imposed, facts["limit_s"] = _declarative(experiment, config), config.jobs.max_budget + _START_UP_S
    plan.admit_tools(experiment)
    content = experiment.model_dump(mode="json", exclude_unset=True) | imposed
    # Drop empty local settings, which would override the config's, such as its launcher.
    content = {key: value for key, value in content.items() if value or key not in _LOCAL_ONLY}
    return Job(home.new_run_id(), content.get("name", experiment.name), origin, content, **facts)


def work(job: Job, config: Config, device: str) -> dict[str, Any]:
    """Return the work for the job's runner to do on `device`.

    A job holds only a program's name. The command comes from the current config, so the ledger never stores one.
    """
    local = config.jobs
    if (name := job.experiment.get("program")) is None:
        experiment = {"python": local.python, "launcher": local.launcher, **job.experiment, "device": device}
        return {"experiment": experiment | {"env": local.env | job.experiment.get("env", {})}}
    if not isinstance(spec := config.experiments.get(name), ProgramSpec):
        return {"program": None}
    content = spec.model_dump(mode="json", by_alias=True)
    return {"program": content | {"device": device, "env": local.env | spec.env}}


class JobMessage(NamedTuple):
    expires_s: float
    experiment: object


def message_id(payload: bytes) -> str:
    """Return the id to reply to, even for a message that is too large or too broken to parse."""
    try:
        given = json.loads(payload)["id"]
    except (ValueError, LookupError, TypeError, RecursionError):
        given = (match := re.search(rb'"id"\s*:\s*"([^"]{1,64})"', payload)) and match[1].decode(errors="replace")
    return given if isinstance(given, str) and payloads.LEVEL.fullmatch(given) else payloads.NO_ID


def _expiry_s(text: object) -> float:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise InputError("expires: must be an ISO 8601 time with its zone, such as 2030-01-31T12:00:00Z")
    if (expires_s := moment.timestamp()) < time.time():
        raise InputError(f"expired at {text}")
    return expires_s


def message(payload: bytes, retained: bool, config: Config) -> JobMessage:
    if not (config.mqtt and config.mqtt.accept_jobs):
        raise InputError("this node takes no jobs over MQTT (mqtt.accept_jobs)")
    if retained:
        raise InputError("a retained job would come back at every connection; publish it without the retain flag")
    if len(payload) > config.jobs.max_message:
        raise InputError(f"the message is too large: {len(payload)} bytes, and the limit is {config.jobs.max_message}")
    try:
        content = json.loads(payload)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("schema", payloads.SCHEMA) != payloads.SCHEMA:
        raise InputError(f"must be a JSON object of schema {payloads.SCHEMA}")
    if unknown := sorted(content.keys() - {"schema", "id", "expires", "experiment"}):
        raise InputError(f"{unknown[0]!r:.40}: unknown key; there are id, expires and experiment")
    if message_id(payload) == payloads.NO_ID:
        raise InputError("id: must be up to 64 letters, digits and . _ : -")
    return JobMessage(_expiry_s(content.get("expires")), content.get("experiment"))

"""The service's settings, and the files that they name."""

import os
import re
import socket
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, cast, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from gemmscope.experiment.spec import values
from gemmscope.experiment.spec.file import Choice, Command, Experiment, Levels, Program, Seconds, Text, Variables
from gemmscope.experiment.spec.programs import ProgramSpec, kind_of
from gemmscope.formats import recording_folder, settings, yaml_file
from gemmscope.formats.settings import Section
from gemmscope.formats.text import read_text
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import Sample
from gemmscope.mqtt import payloads
from gemmscope.mqtt.link import Broker
from gemmscope.telemetry.replay import Replay

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Abnormality = Literal["heat", "limiter", "power_cap", "low_clock"]
DAYS, CAUSES = get_args(Day), get_args(Abnormality)


def _topic_level(name: str) -> str:
    if not payloads.LEVEL.fullmatch(name):
        raise ValueError(f"{name!r} must be up to 64 letters, digits and . _ : -, because it goes into topics")
    return name


def _host(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-fA-F]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*", name, re.ASCII):
        raise ValueError(f"{name!r} is not a host's name or address; the port has a key of its own")
    return name


def _time_of_day(value: object) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", str(value).strip())):
        raise ValueError(f"{value!r} is not a time of day, such as 02:30")
    return int(match[1]), int(match[2])


def _experiment(given: Any, info: ValidationInfo) -> Experiment | ProgramSpec:
    """Parse a GEMM experiment or a program, given either inline in the config or as the path of a file."""
    kind: type[Experiment | ProgramSpec]
    if not isinstance(given, str):
        kind = kind_of(given) or Experiment
        return kind.model_validate(given, context=info.context)
    try:
        document = yaml_file.read(path := values.path(given, info))
        kind = kind_of(document.content) or Experiment
        return cast(Experiment | ProgramSpec, settings.from_document(kind, document, path))
    except InputError as error:
        raise ValueError(str(error)) from None


File = Annotated[Path, BeforeValidator(values.path)]
Port = Annotated[int, Field(ge=1, le=65535)]
Host = Annotated[str, AfterValidator(_host)]
Bytes = Annotated[int, BeforeValidator(values.size_bytes)]
Device = Annotated[str, BeforeValidator(values.device)]


class Tls(Section):
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None


class Mqtt(Section):
    host: Host = "127.0.0.1"
    port: Port | None = None
    accept_jobs: bool = False
    username: Text | None = None
    password_file: File | None = None
    password_credential: Text | None = None
    tls: Tls | None = None
    batch: Annotated[Seconds, Field(le=60)] = 1

    @model_validator(mode="before")
    @classmethod
    def _bare_tls_means_tls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: {} if key.lower() == "tls" and value is None else value for key, value in given.items()}


class MetricsServer(Section):
    host: Host = "127.0.0.1"
    port: Port = 9877
    names: Levels[Host] | None = None  # further host names that the dashboard answers to


class Telemetry(Section):
    period: Annotated[Seconds, Field(le=2)] = 0.08  # short enough to catch each 0.1 s driver refresh
    keep: Seconds = 7 * 86400
    max_size: Annotated[Bytes, Field(ge=10**6)] = 10**9
    replay: File | None = None
    probe: bool = False


class EpisodeSettings(Section):
    expected: Levels[Choice[Abnormality]] | None = None
    publish_users: bool = False


class Jobs(Section):
    python: Program | None = None
    launcher: Command = ()
    env: Variables = Field(default_factory=dict)
    devices: Levels[Device] | None = None
    tolerated_processes: Annotated[int, Field(ge=0)] = 0
    max_queued: Annotated[int, Field(ge=1)] = 100
    max_budget: Seconds = 600
    max_problem: Bytes = 8 * 2**30
    max_message: Annotated[Bytes, Field(le=2**19)] = 2**16


class Schedule(Section):
    experiment: Text
    at: Annotated[tuple[int, int], BeforeValidator(_time_of_day)] | None = None
    days: Levels[Choice[Day]] | None = None
    every: Annotated[Seconds, Field(ge=1)] | None = None
    device: (
        Annotated[str, BeforeValidator(lambda x: "all" if values.lowered(x) == "all" else values.device(x))] | None
    ) = None

    @model_validator(mode="after")
    def _one_rhythm(self) -> Self:
        if (self.at is None) == (self.every is None) or (self.days and self.every):
            raise ValueError("give either `at`, perhaps with `days`, or `every`")
        return self


class Config(Section):
    node: Annotated[str, AfterValidator(_topic_level)] = Field(default_factory=socket.gethostname)
    mqtt: Mqtt | None = None
    metrics: MetricsServer | None = None
    telemetry: Telemetry = Telemetry()
    episodes: EpisodeSettings = EpisodeSettings()
    jobs: Jobs = Jobs()
    experiments: dict[str, Annotated[Experiment | ProgramSpec, PlainValidator(_experiment)]] = Field(
        default_factory=dict
    )
    schedules: list[Schedule] = Field(default_factory=list)

    @model_validator(mode="after")
    def _scheduled_experiments_exist(self) -> Self:
        for place, schedule in enumerate(self.schedules):
            if schedule.experiment not in self.experiments:
                raise ValueError(f"schedules[{place}]: `experiments` has no {schedule.experiment!r}")
        return self


class Loaded(NamedTuple):
    config: Config
    broker: Broker | None
    replay: Replay | None


def _password(mqtt: Mqtt) -> str | None:
    path = mqtt.password_file
    if mqtt.password_credential:
        if not (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
            raise InputError("mqtt.password_credential: systemd has passed no credentials; see LoadCredential=")
        path = Path(folder, mqtt.password_credential)
    if path and not mqtt.username:
        raise InputError("mqtt.username: a password needs one")
    return read_text(path, 2**16).rstrip("\r\n") if path else None


def _tls(tls: Tls) -> ssl.SSLContext:
    if tls.key_file and not tls.cert_file:
        raise InputError("mqtt.tls.cert_file: a key needs its certificate")
    files = str(tls.ca_file)
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            files = " with ".join(str(path) for path in (tls.cert_file, tls.key_file) if path)
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")  # never prompt for a password
    except OSError as error:
        raise InputError(f"mqtt.tls: cannot use {files}: {error}") from None
    return context


def _replay(folder: Path) -> Replay:
    if not (samples := recording_folder.read_samples(folder / "telemetry.csv", Sample, lambda _: None)):
        raise InputError(f"telemetry.replay: {folder} has no samples in a telemetry.csv")
    return Replay(samples, recording_folder.read_meta(folder / "run.json").devices)


def load(path: Path | None) -> Loaded:
    """Read the config and every file that it names now, so that a reload cannot fail halfway."""
    if path is None:
        return Loaded(settings.from_content(Config, {}), None, None)
    config = settings.from_document(Config, yaml_file.read(path, empty={}), path)
    with bad_input(path, InputError):
        broker = None
        if mqtt := config.mqtt:
            port = mqtt.port or (8883 if mqtt.tls else 1883)
            broker = Broker(mqtt.host, port, mqtt.username, _password(mqtt), _tls(mqtt.tls) if mqtt.tls else None)
        return Loaded(config, broker, _replay(config.telemetry.replay) if config.telemetry.replay else None)

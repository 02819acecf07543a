"""Where a job can run, and what stands in its way."""

import shutil
from collections.abc import Callable
from typing import NamedTuple

from gemmscope.model.errors import InputError
from gemmscope.model.recording import CPU
from gemmscope.service.config import Config
from gemmscope.service.sensors import SensorFeeds
from gemmscope.store import home
from gemmscope.store.ledger import Job
from gemmscope.telemetry.source import Device, device_at

_MIN_FREE_BYTES = 2**22  # enough for several runs


class Place(NamedTuple):
    device: str
    package: str


class Places:
    def __init__(self, sensors: SensorFeeds, config: Callable[[], Config]) -> None:
        self._sensors, self._config = sensors, config
        self.held = False  # no job may start, though sampling goes on

    @property
    def gpus(self) -> list[Device]:
        """The GPUs that jobs may use. A replayed one runs nothing."""
        real = [gpu for _, gpu in sorted(self._sensors.gpus.items()) if gpu.source != "replay"]
        allowed = self._config().jobs.devices
        return [gpu for index, gpu in enumerate(real) if not allowed or {gpu.address, str(index)} & set(allowed)]

    def fitting(self, job: Job) -> list[Place]:
        device, gpus = job.experiment.get("device", "auto"), self.gpus
        if device == CPU:
            return [Place(CPU, CPU)]
        if not gpus and not self._config().jobs.devices:
            return [Place(device, CPU)]  # no GPU has sensors here, so leave the choice to the runner
        if device == "auto" and gpus:
            return [Place(gpu.address, gpu.package) for gpu in gpus]
        if device.isdigit() and int(device) < len(gpus):
            return [Place(gpus[int(device)].address, gpus[int(device)].package)]
        if gpu := device_at(device, gpus):
            return [Place(device, gpu.package)]
        known = ", ".join(gpu.address for gpu in gpus) or "none"
        raise InputError(f"device: jobs have no GPU {device} here, only: {known}")

    def obstacle(self, place: Place) -> str | None:
        if self._sensors.paused or self.held:
            return "the service to resume"
        if not self._sensors.sampling:
            return "the sensors to open"
        if shutil.disk_usage(home.home()).free < _MIN_FREE_BYTES:
            return "room on the disk"
        for gpu in (gpu for gpu in self._sensors.gpus.values() if gpu.package == place.package):
            if not (sample := self._sensors.fresh(gpu.address)) or not (self._sensors.up(gpu.address) or gpu.may_sleep):
                return f"the sensors of {gpu.address}"
            if (sample.other_processes or 0) > self._config().jobs.tolerated_processes:
                return f"other processes to leave {gpu.address}"
        return None

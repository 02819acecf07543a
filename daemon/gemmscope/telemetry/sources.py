"""The sources that this machine's sensors are read through."""

from gemmscope.telemetry.amd.source import AmdSource
from gemmscope.telemetry.host import HostSource
from gemmscope.telemetry.nvml import NvmlSource
from gemmscope.telemetry.source import OpenSource

SOURCES: tuple[OpenSource, ...] = (NvmlSource, AmdSource, HostSource)

"""The sources that this machine's sensors are read through."""

import sys

from gemmscope.telemetry.amd.source import AmdSource
from gemmscope.telemetry.amd.windows import AdlSource
from gemmscope.telemetry.host import HostSource
from gemmscope.telemetry.nvml import NvmlSource
from gemmscope.telemetry.source import OpenSource

SOURCES: tuple[OpenSource, ...] = (NvmlSource, AdlSource if sys.platform == "win32" else AmdSource, HostSource)

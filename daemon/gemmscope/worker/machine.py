"""What the worker asks of the operating system. It has no psutil, and nothing else of ours."""

import contextlib
import ctypes
import os
import platform
import re
import sys
from pathlib import Path

if sys.platform == "win32":
    import winreg
    from ctypes import wintypes

    _MAY_READ, _MOST_MODULES, _PATH_CHARACTERS = 0x0410, 4096, 2**15
    _DRIVERS = {"nvcuda.dll": "NVIDIA", "amdhip64*.dll": "AMD"}
    _system = ctypes.WinDLL("kernel32")
    _system.OpenProcess.restype = wintypes.HANDLE

    def mapped_files(pid: int | None) -> set[Path]:
        process, paths = wintypes.HANDLE(_system.OpenProcess(_MAY_READ, False, pid or os.getpid())), set[Path]()
        modules, used_bytes = (wintypes.HMODULE * _MOST_MODULES)(), wintypes.DWORD()
        name = ctypes.create_unicode_buffer(_PATH_CHARACTERS)
        if process:
            _system.K32EnumProcessModules(process, modules, ctypes.sizeof(modules), ctypes.byref(used_bytes))
            for module in filter(None, modules):
                if _system.K32GetModuleFileNameExW(process, wintypes.HMODULE(module), name, len(name)):
                    paths.add(Path(name.value))
            _system.CloseHandle(process)
        return paths

    def gpu_drivers() -> set[str]:
        folder = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        return {vendor for pattern, vendor in _DRIVERS.items() if any(folder.glob(pattern))}

    def boot_id() -> str | None:
        return None  # a worker elsewhere runs on Linux, and has one

    def cpu_name() -> str:
        key = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as processor:
            return str(winreg.QueryValueEx(processor, "ProcessorNameString")[0]).strip()
        return platform.machine()

    def cpu_count() -> int | None:
        return os.cpu_count()

    def free_bytes() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its size and the load, the total, the free, and so on
        _system.GlobalMemoryStatusEx(status)
        return int(status[2])

else:
    _DRIVERS = {"/dev/nvidiactl": "NVIDIA", "/dev/kfd": "AMD", "/dev/dxg": "WSL"}  # WSL has one node for all makers

    def _proc_value(path: str, key: str) -> str | None:
        with contextlib.suppress(OSError):
            return match[1] if (match := re.search(rf"(?m)^{key}\s*:\s*(.+)$", Path(path).read_text())) else None
        return None

    def mapped_files(pid: int | None) -> set[Path]:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid or 'self'}/maps").read_text(errors="replace").splitlines()
            return {Path(line[line.index("/") :]) for line in lines if "/" in line}
        return set()

    def gpu_drivers() -> set[str]:
        return {vendor for node, vendor in _DRIVERS.items() if Path(node).exists()}

    def boot_id() -> str | None:
        """Return an id that all containers of one machine share, and no other machine."""
        with contextlib.suppress(OSError):
            return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return None

    def cpu_name() -> str:
        return _proc_value("/proc/cpuinfo", "model name") or platform.machine()

    def cpu_count() -> int | None:
        return len(os.sched_getaffinity(0))

    def free_bytes() -> int:
        available = _proc_value("/proc/meminfo", "MemAvailable")
        return int(available.split()[0]) * 1024 if available else os.sysconf("SC_AVPHYS_PAGES") * 4096


def take_input() -> int:
    """Return a descriptor of our standard input, which then reads as empty to everything else.

    On Windows, a library that looks at the standard input while it loads would hang behind a thread that reads it.
    """
    taken, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return taken

"""Builds the null runtime, and the programs that start Python and the benches over it."""

import hashlib
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent


class Card(NamedTuple):
    """As PyTorch would describe the cards of device.cpp."""

    name: str
    architecture: str
    units: int
    prefers_hipblaslt: bool


# Debian has no solutions for gfx942 or gfx950.
CARDS = {
    "gfx90a": Card("AMD Instinct MI210", "gfx90a:sramecc+:xnack-", 104, True),
    "gfx1100": Card("AMD Radeon RX 7900 XTX", "gfx1100", 48, False),
    "gfx1201": Card("AMD Radeon RX 9070 XT", "gfx1201", 32, True),
}


def _compile(out, system):
    # Only ROCm's headers: the C library's beside them belong to another compiler.
    for name in ("hip", "hipblaslt", "hipblas-common", "rocblas"):
        (out / name).symlink_to(system / "include" / name)
    real = system / "lib/x86_64-linux-gnu"
    inputs = {
        "libamdhip64.so.6": ["device.cpp", "memory.cpp", "queue.cpp", "-Wl,--version-script=versions.map"],
        "librocm_smi64.so.1": ["rocm_smi.cpp"],
        "libnullcompiler.so": ["compiler.cpp"],
        "libarithmetic.so": ["arithmetic.cpp"],
        "libcaller.so": ["caller.cpp", real / "libhipblaslt.so.1", real / "librocblas.so.4", out / "libamdhip64.so.6"],
    }
    flags = ["-std=c++17", "-O2", "-Wall", "-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", "-isystem", out]
    for name, files in inputs.items():
        subprocess.run(["g++", *flags, *files, f"-Wl,-soname,{name}", "-o", out / name], cwd=SOURCES, check=True)


def _starter(home, system, program, *options, more_libraries=()):
    """Debian's libraries need a newer C library than most hosts have, so programs start under the one beside them."""
    real = system / "lib/x86_64-linux-gnu"
    search = ":".join(map(str, (home, real, real / "openblas-pthread", *more_libraries, "/usr/lib/x86_64-linux-gnu")))
    words = (
        f"HIPBLASLT_TENSILE_LIBPATH={real}/hipblaslt/library",
        f"ROCBLAS_TENSILE_LIBPATH={next(real.glob('rocblas/*/library'))}",
        *(real / "ld-linux-x86-64.so.2", "--library-path", search, *options, program),
    )
    return f'#!/bin/sh\nexec env {shlex.join(map(str, words))} "$@"\n'


def build(packages):
    """Returns a folder of `python` and the tools. It is kept beside the packages until a source changes."""
    system = packages / "root/usr"
    sources = [path.read_bytes() for path in sorted(SOURCES.iterdir()) if path.suffix in (".cpp", ".h", ".map")]
    digest = hashlib.sha256(b"".join([*sources, Path(__file__).read_bytes(), sys.executable.encode()]))
    home = packages / f"null-hip-{digest.hexdigest()[:12]}"
    if home.exists():
        return home / "bin"
    with tempfile.TemporaryDirectory(dir=packages) as scratch:
        out = Path(scratch, "built")
        (out / "bin").mkdir(parents=True)
        _compile(out, system)
        programs = {"python": _starter(home, system, sys.executable)}
        for bench in system.glob("libexec/rocm/*/*-bench"):
            programs[bench.name] = _starter(home, system, bench, "--preload", home / "libarithmetic.so")
        miopen = packages.with_name("miopen") / "root/usr"
        driver, preload = miopen / "libexec/rocm/libmiopen1-tests/MIOpenDriver", home / "libnullcompiler.so"
        programs[driver.name] = _starter(
            home, system, driver, "--preload", preload, more_libraries=[miopen / "lib/x86_64-linux-gnu"]
        )
        for name, text in programs.items():
            (out / "bin" / name).write_text(text)
            (out / "bin" / name).chmod(0o755)
        if not home.exists():  # a test beside this one may have been quicker
            out.rename(home)
    return home / "bin"

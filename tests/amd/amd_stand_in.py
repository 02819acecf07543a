"""A ROCm folder with AMD's real Python package over a small stand-in for libamd_smi.so.

The stand-in copies structs out of files. The test fills those through the package's own ctypes definitions.
"""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from commands import need

PACKAGE = Path(__file__).parents[2] / ".tools/amdsmi/amdsmi"
_LIBRARY = r"""
#include <stdint.h>
#include <stdio.h>

/* Copies an answer into `out`. Without one, fails with `status`. */
static int answer(const char *name, uintptr_t gpu, void *out, int status) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%u", ANSWERS, name, (unsigned)gpu);
    FILE *file = fopen(path, "rb");
    if (!file) return status;
    for (int byte, at = 0; (byte = fgetc(file)) != EOF;) ((char *)out)[at++] = byte;
    fclose(file);
    return 0;
}
int amdsmi_init(uint64_t flags) { uint64_t bdf; return answer("bdf", 1, &bdf, 34); }
int amdsmi_shut_down(void) { return 0; }
int amdsmi_get_socket_handles(uint32_t *count, uintptr_t *out) { *count = 1; if (out) *out = 1; return 0; }
int amdsmi_get_processor_handles(uintptr_t socket, uint32_t *count, uintptr_t *out) {
    uint64_t bdf;
    for (*count = 0; !answer("bdf", *count + 1, &bdf, 1); ++*count) if (out) out[*count] = *count + 1;
    return 0;
}
int amdsmi_get_gpu_device_bdf(uintptr_t gpu, void *out) { return answer("bdf", gpu, out, 2); }
int amdsmi_get_gpu_metrics_info(uintptr_t gpu, void *out) { return answer("metrics", gpu, out, 43); }
int amdsmi_get_lib_version(void *out) { return answer("version", 0, out, 2); }
"""
_BUILD = ctypes.create_string_buffer(b"stand-in")


def rocm_without_library(root):
    need(PACKAGE.exists(), "AMD's amdsmi package, which scripts/test gets")
    (root / "share/amd_smi").mkdir(parents=True)
    (root / "share/amd_smi/amdsmi").symlink_to(PACKAGE)
    return root


def build_rocm(root, without=()):
    """Every function that the package names and the stand-in does not define answers "not supported"."""
    if not (compiler := shutil.which("cc")):
        pytest.skip("needs a C compiler")
    wrapper = (rocm_without_library(root) / "share/amd_smi/amdsmi/amdsmi_wrapper.py").read_text()
    names = set(re.findall(r"_libraries\['libamd_smi.so'\]\.(\w+)", wrapper)) - set(without)
    rest = "".join(f"int {name}(void) {{ return 2; }}\n" for name in sorted(names) if f" {name}(" not in _LIBRARY)
    (root / "lib").mkdir()
    command = [
        compiler,
        "-shared",
        "-fPIC",
        f'-DANSWERS="{root}/answers"',
        "-o",
        root / "lib/libamd_smi.so",
        "-xc",
        "-",
    ]
    subprocess.run(command, input=_LIBRARY + rest, text=True, check=True)
    return root


class StandIn:
    def __init__(self, root, module):
        self.module, self._answers = module, root / "answers"
        self.show({})

    def show(self, handles):
        """Lists (address, fields) pairs, or a dict of them. With None for fields, the table is too new."""
        shutil.rmtree(self._answers, ignore_errors=True)
        self._answers.mkdir()
        structs = self.module.amdsmi_wrapper
        version = structs.amdsmi_version_t(major=26, minor=0, release=2)
        version.build = ctypes.cast(_BUILD, type(version.build))
        (self._answers / "version0").write_bytes(bytes(version))
        for handle, (address, fields) in enumerate(handles.items() if isinstance(handles, dict) else handles, 1):
            bdf = structs.amdsmi_bdf_t()
            for part, text in zip(("domain", "bus", "device", "function"), re.split("[:.]", address), strict=True):
                setattr(bdf.struct_amdsmi_bdf_t, f"{part}_number", int(text, 16))
            (self._answers / f"bdf{handle}").write_bytes(bytes(bdf))
            if fields is not None:
                (self._answers / f"metrics{handle}").write_bytes(_filled(structs.amdsmi_gpu_metrics_t, fields))


def _filled(kind, fields):
    struct = kind.from_buffer_copy(b"\xff" * ctypes.sizeof(kind))
    for name, value in fields.items():
        member = getattr(struct, name)  # raises for a name that the real struct lacks
        if isinstance(value, list):
            member[: len(value)] = value
        else:
            setattr(struct, name, value)
    return bytes(struct)

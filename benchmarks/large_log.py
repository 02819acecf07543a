"""The time and peak memory of `gemmscope inspect` on large logs, beside the time to merely go through their lines.

Run it with: python benchmarks/large_log.py [MEGABYTES]
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = Path(__file__).parent.parent / "tests" / "tool_files"
CALL = (FILES / "hipblaslt.log").read_text().splitlines(keepends=True)[0]
API_AND_TRACE = "".join((FILES / "cublaslt.log").read_text().splitlines(keepends=True)[:2])
SHAPES = 500
# The text of the nth call, and the file's encoding.
CASES = {
    "hipBLASLt": (lambda at: f"[{at}] " + CALL.replace("-n 1034", f"-n {1 + at % SHAPES}"), "utf-8"),
    "hipBLASLt, UTF-16": (lambda at: f"[{at}] " + CALL.replace("-n 1034", f"-n {1 + at % SHAPES}"), "utf-16"),
    "hipBLASLt, no shape twice": (lambda at: CALL.replace("-n 1034", f"-n {1 + at}"), "utf-8"),
    "cuBLASLt": (lambda at: API_AND_TRACE.replace("0X71", f"0X{at:X}").replace("0x71", f"0x{at:x}"), "utf-8"),
    "one call among chatter": (lambda at: f"step {at}, loss 0.25, {'.' * 60}\n" if at else CALL, "utf-8"),
}


def write(path, text_of, encoding, size_bytes):
    with path.open("w", encoding=encoding) as file:
        for start in itertools.count(0, 1000):
            file.write("".join(map(text_of, range(start, start + 1000))))
            if file.tell() >= size_bytes:
                return


def measure(path, encoding):
    start_s = time.process_time()
    with path.open(encoding=encoding) as file:
        lines = sum(1 for _ in file)
    bare_s = time.process_time() - start_s
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen([sys.executable, "-m", "gemmscope", "inspect", path, "--json"], stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        out.seek(0)
        # Counted line by line, because a child starts out with this process's peak memory.
        calls = [json.loads(line.split(b":")[1].strip(b", \n")) for line in out if b'"calls":' in line]
    used_s = usage.ru_utime + usage.ru_stime
    return (
        f"{lines:,} lines, {sum(calls):,} calls in {len(calls):,} records; {used_s:.1f} s of CPU,"
        f" {used_s / bare_s:.0f}× a bare loop; {usage.ru_maxrss / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as folder:
        for name, (text_of, encoding) in CASES.items():
            write(log := Path(folder, "large.log"), text_of, encoding, megabytes * 10**6)
            print(f"{name}, {megabytes} MB: {measure(log, encoding)}", flush=True)

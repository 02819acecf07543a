"""The worker's main loop: one JSON request a line in, replies out."""

import json
import os
import queue
import sys
import threading
import traceback
from typing import Any, BinaryIO

from . import machine
from .protocol import MARKER, NoGpuError, RefusedError

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _read_requests(requests: "queue.Queue[bytes]", begun: bytes, rest: BinaryIO) -> None:
    line = begun if begun.endswith(b"\n") else begun + rest.readline()
    while line:
        requests.put(line)
        line = rest.readline()
    # The parent is done or dead. This thread still runs when the main one hangs in a driver.
    os._exit(0)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever libraries print now goes to stderr

    # A BLAS thread that loses its core holds up all the others, which makes CPU times wander.
    if not any(name in os.environ for name in _THREAD_COUNTS):
        os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))

    def send(**reply: Any) -> None:
        replies.write(f"{MARKER}{json.dumps(reply)}\n")
        replies.flush()

    requests: queue.Queue[bytes] = queue.Queue()
    rest = os.fdopen(machine.take_input(), "rb")
    begun = sys.stdin.buffer.read()  # what of the first request was read along with our source
    threading.Thread(target=_read_requests, args=(requests, begun, rest), daemon=True).start()
    session = None
    while True:
        request = json.loads(requests.get())
        try:
            if session is None:
                from .session import Session  # here, so that a missing NumPy is a reply and not a crash

                session = Session(lambda gemm_ns: send(progress=gemm_ns))
            result = getattr(session, request.pop("op"))(**request)
            send(result=result, notes=session.take_notes())
        except RefusedError as error:
            send(error="refused", message=str(error))
        except (NoGpuError, ModuleNotFoundError) as error:
            send(error="unfit", message=str(error))
        except Exception as error:
            traceback.print_exc()
            send(error="failed", message=f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0])

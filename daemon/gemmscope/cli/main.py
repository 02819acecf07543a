"""The entry point. It imports next to nothing, so that a Ctrl-C during the start ends it quietly too."""

import atexit
import gc
import signal

_COLLECTIONS = 20_000, 1, 1  # few young ones, but full ones about as often as usual, for the service's sake


def main() -> int:
    # Noted and not raised, since an import can swallow a KeyboardInterrupt or turn it into another error.
    early: list[int] = []
    usual = signal.getsignal(signal.SIGINT)
    if usual is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, _: early.append(number))
    # Nearly all that a command makes, its modules first, lives until the exit. Searching that for cycles is wasted.
    gc.set_threshold(*_COLLECTIONS)
    atexit.register(gc.freeze)
    from gemmscope.cli import app

    try:
        signal.signal(signal.SIGINT, usual)
        return app.interrupted() if early else app.run()
    except KeyboardInterrupt:
        return app.interrupted()

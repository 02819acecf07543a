"""How much of a trace is read. docs/trace-formats.md states the same figures."""

from gemmscope.formats.text import MIB

FILE_BYTES = 8192 * MIB  # applies both on disk and once unpacked
PACKING_RATIO = 200  # real traces compress 5 to 30 times
VALUE_BYTES = 32 * MIB  # for one event, or any other JSON value that cannot be read in pieces
NESTING = 64  # real traces nest 10 deep at most
QUERY_STEPS_A_BYTE = 100  # SQLite VM steps per byte of file; real traces need about 1
EVENTS = 20_000_000  # GPU events; each takes about 200 bytes while it is read
GPUS = 256
LAUNCHES = 500_000  # distinct launches

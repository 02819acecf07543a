"""The tables of a run's file. A change here needs a new version, a migration and a fixture.

Versions 2 to 7 only added columns and tables, so older files are read as they are.
"""

VERSION = 7
APPLICATION_ID = int.from_bytes(b"gemm")

_PROBLEM = """m INTEGER, n INTEGER, k INTEGER, dtype TEXT, trans_a TEXT, trans_b TEXT,
    batch INTEGER, lda INTEGER, ldb INTEGER, ldc INTEGER"""
TABLES = f"""
PRAGMA application_id = {APPLICATION_ID};
CREATE TABLE run (meta TEXT NOT NULL, writer TEXT NOT NULL);
CREATE TABLE trials (
    trial TEXT NOT NULL UNIQUE, arm TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
    device TEXT, device_name TEXT,
    {_PROBLEM},
    data TEXT, kernel TEXT, solution TEXT, kernel_asked TEXT, launch TEXT, cache TEXT, regime TEXT, setup TEXT,
    zero_share REAL, bit_density REAL, error REAL, correct INTEGER, timing TEXT, resolution REAL, part TEXT,
    other_factors TEXT, split_k INTEGER
);
CREATE TABLE choices (
    trial TEXT NOT NULL, library TEXT NOT NULL,
    {_PROBLEM},
    types TEXT, key TEXT, solution TEXT, kernel TEXT, calls INTEGER, fallback INTEGER
);
CREATE TABLE batches (
    trial TEXT NOT NULL, start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL,
    gemms INTEGER, cycles INTEGER, enqueue_ns INTEGER, gpu_busy_ns INTEGER
);
CREATE TABLE events (
    trial TEXT NOT NULL, start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL,
    stream INTEGER, launch INTEGER NOT NULL, queued_ns INTEGER
);
CREATE TABLE launches (
    trial TEXT NOT NULL, launch INTEGER NOT NULL, name TEXT NOT NULL, kind TEXT, grid TEXT, block TEXT,
    operator TEXT, shapes TEXT, types TEXT, in_graph INTEGER,
    {_PROBLEM},
    registers INTEGER, shared_bytes INTEGER
);
CREATE TABLE marks (trial TEXT NOT NULL, name TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL);
CREATE TABLE counts (trial TEXT NOT NULL, t_ns INTEGER NOT NULL, count INTEGER NOT NULL);
CREATE TABLE telemetry (
    t_ns INTEGER NOT NULL, device TEXT, core_mhz REAL, core_min_mhz REAL, mem_mhz REAL,
    power_w REAL, power_avg_w REAL, power_limit_w REAL, energy_j REAL, temp_c REAL,
    limiters TEXT, power_limited_share REAL, thermal_limited_share REAL, other_processes INTEGER, busy_share REAL,
    chip_mhz REAL
);
CREATE TABLE host (t_ns INTEGER NOT NULL, cpu_share REAL, cpu_mhz REAL, cpu_temp_c REAL, memory_share REAL);
"""

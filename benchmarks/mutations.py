"""Changes to a valid file that get past its first check: whole values, columns and lines, and now and then a byte."""

import json
import re

_WORDS = """
0 1 2 -1 0.0 -0 1.5 1,5 1,980 1e-9 1e-300 5e-324 1e12 1e300 1e999 nan inf -inf N/A null true ² ٣ 0x 0xZ
process reported region burst cpu tf32 launches default alternative hipblaslt miopen thermal|power
2147483648 4294967295 9223372036854775807 18446744073709551616 1798202247710618881 25:61:61
9999-12-31T23:59:59Z 0001-01-01T00:00:00+14:00 2026-02-30 <b>& [/red] {0} %s ~nobody *a &a !!set << " ' [ {
"""
WORDS = [*_WORDS.split(), "", " ", "\0", "\x1b[2J", "\u2028", "\\", "\\ud800", "9" * 400, "9" * 5000, "w" * 300]
_NUMBERS = [word for word in WORDS if re.fullmatch(r"[\d.e-]{0,19}", word)]
VALUES = [None, True, 0, -1, 1.5, 1e308, 10**400, "", "x", "\ud800", "\0", "launches", [], {}, [None], [1], ["x"], [[]]]
VALUES += [[{}], {"x": None}, {"x": []}, {"x": {"y": 1}}, json.loads("[" * 400 + "]" * 400)]
_TOKENS = [re.compile(x) for x in (rb"[-+]?\d[\d.]*", rb"\w+", rb"[^\s,;=]+", rb"(?s).")]


def _word(random):
    return random.choice(WORDS).encode()


def _token(data, random, change, kinds=_TOKENS):
    pattern, start = random.choice(kinds), random.randrange(len(data) + 1)
    found = pattern.search(data, start) or pattern.search(data)
    return data[: found.start()] + change(found[0]) + data[found.end() :] if found else data


def one_value(data, random):
    return _token(data, random, lambda _: _word(random))


def one_number(data, random):
    return _token(data, random, lambda _: random.choice(_NUMBERS).encode(), _TOKENS[:1])


def every_such_value(data, random):
    tokens = random.choice(_TOKENS[:3]).findall(data)
    return data.replace(random.choice(tokens), _word(random), 50) if tokens else data


def long_run(data, random):
    """For expressions that backtrack."""
    return _token(data, random, lambda x: random.choice((x, x + b" ", b" ", b"1", b"1,"))[:8] * 8000 + _word(random))


def column(data, random):
    header, *rows = (line.split(b",") for line in data.split(b"\n"))
    at, share = random.randrange(len(header)), random.choice((0.1, 0.5, 1))
    word = random.choice(random.choice((WORDS, _NUMBERS))).encode()
    for row in rows:
        if at < len(row) and len(row) > 1 and random.random() < share:
            row[at] = word
    return b"\n".join(map(b",".join, (header, *rows)))


def lines(data, random):
    found = data.splitlines(keepends=True) or [b""]
    start, end = sorted(random.randrange(len(found) + 1) for _ in range(2))
    end = random.choice((start + 1, end, len(found)))
    found[start:end] = random.choice(([], found[start:end] * 2, found[start:end][::-1]))
    return b"".join(found)


def one_byte(data, random):
    at = random.randrange(len(data) + 1)
    return data[:at] + bytes([random.randrange(256)]) + data[at + 1 :]


def cut(data, random):
    return data[: random.randrange(len(data) + 1)]


def _places(parent):
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


def json_value(data, random):
    try:
        top = [json.loads(data)]
        parent, key = random.choice(list(_places(top)))
        parent[key] = random.choice(VALUES)
        if parent is not top and random.random() < 0.15:
            del parent[key]
        return json.dumps(top[0], indent=1).encode()
    except (ValueError, RecursionError):
        return one_value(data, random)


def mutated(data, random):
    if b"\0" in data[:32]:  # binary
        changes = [one_byte] * 20 + [cut]
    elif data.lstrip().startswith((b"{", b"[\n", b"[{")):
        changes = [json_value] * 12 + [one_value, one_value, long_run, one_byte, cut]
    else:
        changes = (
            [one_value, one_number] * 3
            + [column] * 6 * (b"," in data[:20])
            + [every_such_value, lines, lines, long_run, one_byte, cut]
        )
    return random.choice(changes)(data, random)

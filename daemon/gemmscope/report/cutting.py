"""Long lists and long names, cut to fit a terminal."""

import re
from collections.abc import Sequence

ROW_LIMIT = 20


def more(total: int, shown: int) -> list[str]:
    return [f"... and {total - shown:,} more; --json lists all."] if total > shown else []


def short_names(names: Sequence[str], width: int) -> list[str]:
    """Return the names. One that is too wide loses the words that all have in common, and then its end."""
    words = [re.findall(r"[^ _]*[ _]*", name) for name in names]
    bare = [{word.strip(" _,") for word in name} for name in words]
    common = set.intersection(*bare) if len(set(names)) > 1 else set()
    short = []
    for name, own in zip(names, words, strict=True):
        if len(name) > width:
            kept = "".join("…" if word.strip(" _,") in common else word for word in own if word)
            name = re.sub(r"(?<![ _,])[ _,]*…+", "…", kept) if kept.strip("…") else name
        short.append(name if len(name) <= width else f"{name[: width - 1].rstrip('…')}…")
    return short

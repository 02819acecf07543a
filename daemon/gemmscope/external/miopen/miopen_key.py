"""The keys by which MIOpen's databases name a convolution."""

import math
import re
from typing import NamedTuple

_TYPE_BYTES = {"FP32": 4, "FP16": 2, "BF16": 2, "INT8": 1, "FP8": 1, "BF8": 1, "INT32": 4, "INT64": 8, "FP64": 8}
_TYPE = re.compile("|".join(_TYPE_BYTES))
_SIDES, _BY = r"(\d{1,18}(?:-\d{1,18}){1,2})", r"(\d{1,18}(?:x\d{1,18}){1,2})"
_KEY = re.compile(
    rf"(\d{{1,18}})-{_SIDES}-{_BY}-(\d{{1,18}})-{_SIDES}-(\d{{1,18}})-{_BY}-{_BY}-{_BY}-(\d)"
    rf"-([A-Z]\w*)(?:-\w+-\w+)?-((?:{_TYPE.pattern})+)-([FBW])(?:_g([1-9]\d{{0,17}}))?(?:_\w+)?",
    re.ASCII,
)


class Convolution(NamedTuple):
    """A find-db key's fields. In a backward direction, `first` is the forward output. Sizes are in D, H, W order."""

    first_channels: int
    first: tuple[int, ...]
    filter: tuple[int, ...]
    second_channels: int
    second: tuple[int, ...]
    batch: int
    pad: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    bias: int
    layout: str  # the first tensor's
    types: str
    direction: str
    groups: int

    def largest_tensor(self) -> tuple[int, int]:
        """Return the largest element count and byte size among the three tensors, when packed."""
        elements = (
            self.batch * self.first_channels * math.prod(self.first),
            self.first_channels * self.second_channels // self.groups * math.prod(self.filter),
            self.batch * self.second_channels * math.prod(self.second),
        )
        sizes = [_TYPE_BYTES[name] for name in _TYPE.findall(self.types)] * 3  # a single type applies to all three
        return max(elements), max(count * size for count, size in zip(elements, sizes, strict=False))

    def perf_key(self) -> str:
        def depth_last(sizes: tuple[int, ...], flat: int) -> tuple[int, ...]:
            return (*sizes[-2:], sizes[0] if len(sizes) == 3 else flat)

        fields = (
            *(len(self.first), self.first_channels, *depth_last(self.first, 1), *depth_last(self.filter, 1)),
            *(self.second_channels, self.batch),
            *(size for sizes in (self.pad, self.stride, self.dilation) for size in depth_last(sizes, 0)),
            *(self.bias, self.groups, self.layout, self.types, self.direction),
        )
        return "x".join(map(str, fields))


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace("-", "x").split("x")))


def parse(key: str) -> Convolution | None:
    """Return the convolution that a find-db's key names, or None for another kind of key, such as a fusion's."""
    if not (match := _KEY.fullmatch(key)):
        return None
    c1, first, taps, c2, second, batch, pad, stride, dilation, bias, layout, types, direction, groups = match.groups()
    return Convolution(
        int(c1), _sizes(first), _sizes(taps), int(c2), _sizes(second), int(batch),
        _sizes(pad), _sizes(stride), _sizes(dilation), int(bias), layout, types, direction, int(groups or 1),
    )  # fmt: skip


def perf_key(key: str) -> str | None:
    return convolution.perf_key() if (convolution := parse(key)) else None

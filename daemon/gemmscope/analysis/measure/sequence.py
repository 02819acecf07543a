"""Aligns the kernels of two steps: by operator and shape where both have them, and else by place, name and grid."""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gemmscope.analysis import kernel_names
from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.measure.repeats import Ints
from gemmscope.model.trace import Launch

MATRIX_PURPOSES = ("gemm", "attention", "convolution")
# What speaks for a pair. A shape outweighs a name, and a name outweighs any two guesses.
_SHAPE, _NAME, _GRID, _PLACE, _PURPOSE, _FUNCTION, _DURATION = 5.0, 4.0, 1.0, 0.4, 0.6, 0.5, 0.2
_HELPER = np.log(20)  # a kernel of unknown purpose that is so much shorter than a GEMM did not do its work
_BAND, _MOST_CELLS = 256, 10**8  # how far a kernel is sought beyond what the lengths differ by
_MOST_TURNS, _TURNED_KERNELS = 16, 20_000  # the budget for trying other places at which a step may begin
_KEPT_SCORES = 512  # launches
_SKIP_FIRST, _SKIP_SECOND, _PAIR = range(3)

Pairs = list[tuple[int, int]]


class StepPlace(NamedTuple):
    """One place in a step."""

    launch: Launch
    calls: float  # in the mean step
    call_ns: float


class _Codes(NamedTuple):
    """A step's distinct launches as numbers, which are equal where the text is. 0 is unknown."""

    name: Ints
    grid: Ints
    operator: Ints
    shape: Ints
    kind: Ints
    purpose: Ints
    matrix: Ints  # the purpose, if it is one of those
    function: Ints
    spare: Ints  # whether the other step has fewer of that name


class _Order(NamedTuple):
    """A step's places."""

    name: Ints
    launch: Ints  # index into its codes
    log_ns: Floats
    multiplies: Ints  # 1 if its name says that it is a GEMM, or built of them

    def turned(self, places: int) -> "_Order":
        return _Order._make(np.roll(column, -places) for column in self)


def _coded(
    places: Sequence[StepPlace], others: Sequence[StepPlace], numbers: dict[Hashable, int]
) -> tuple[_Codes, _Order]:
    spare = Counter(x.launch.name for x in places) - Counter(x.launch.name for x in others)
    distinct, rows = {x: at for at, x in enumerate(dict.fromkeys(place.launch for place in places))}, []
    for x in distinct:
        purpose = kernel_names.purpose(x.name)
        keys = (
            *(x.name, x.grid, x.operator, x.problem[:3] if x.problem else x.shapes and (x.operator, x.shapes)),
            *(x.kind, None if purpose == "other" else purpose, purpose if purpose in MATRIX_PURPOSES else None),
            kernel_names.short_name(x.name),
        )
        rows.append([*(numbers.setdefault(key, len(numbers)) for key in keys), x.name in spare])
    codes, launch = _Codes._make(np.array(rows, np.int64).T), np.array([distinct[x.launch] for x in places])
    log_ns = np.log([max(1.0, place.call_ns) for place in places])
    return codes, _Order(codes.name[launch], launch, log_ns, np.sign(codes.matrix[launch]))


def _scores(one: _Codes, others: _Codes) -> Floats:
    """Return how well one launch fits each of the others; minus infinity if not at all."""
    known = _Codes._make((a > 0) & (b > 0) for a, b in zip(one, others, strict=True))
    agree = _Codes._make(x & (a == b) for x, a, b in zip(known, one, others, strict=True))
    clash = _Codes._make(x & ~same for x, same in zip(known, agree, strict=True))
    # A kernel that both steps have equally often has only moved, unless a library chose it for another GEMM.
    spare = one.spare + others.spare > 0
    replaces = known.spare & agree.kind & ~clash.operator & ~clash.purpose
    replaces |= (agree.matrix & spare) | (agree.shape & ~clash.matrix & (spare | agree.matrix))
    guess = np.where(replaces, _PLACE + _PURPOSE * agree.purpose + _FUNCTION * agree.function, -np.inf)
    return np.asarray(np.where(agree.name, _NAME + _GRID * agree.grid, guess) + _SHAPE * agree.shape)


def _in_order(first: _Order, second: _Order, scores: Callable[[int], Floats]) -> tuple[float, Pairs]:
    """Return the best score and its pairs, by Needleman and Wunsch's method within a band about the diagonal."""
    rows, columns = len(first.name), len(second.name)
    reach = max(columns // rows + 1, min(abs(rows - columns) + _BAND, _MOST_CELLS // (2 * rows)))
    best, moves, reached = np.zeros(columns + 1), [], 0
    for row in range(rows):
        low, high = max(0, row * columns // rows - reach), min(columns, row * columns // rows + reach + 1)
        best[reached + 1 : high + 1], reached = best[reached], high
        longer = second.log_ns[low:high] - first.log_ns[row]
        fit = scores(int(first.launch[row]))[second.launch[low:high]]
        helper = (longer * (second.multiplies[low:high] - first.multiplies[row]) > _HELPER) & (fit < _NAME)
        paired = np.where(helper, -np.inf, best[low:high] + fit + _DURATION / (1 + np.abs(longer)))
        above = best[low + 1 : high + 1]
        now = np.maximum.accumulate(np.maximum(above, paired))
        moves.append(
            (low, np.where(now == above, _SKIP_FIRST, np.where(now == paired, _PAIR, _SKIP_SECOND)).astype("i1"))
        )
        best[low + 1 : high + 1] = now
    pairs, row, column = [], rows - 1, columns - 1
    while row >= 0 and column >= 0:
        low, own = moves[row]
        move = _SKIP_FIRST if column < low else own[column - low] if column - low < len(own) else _SKIP_SECOND
        if move == _PAIR:
            pairs.append((row, column))
        row, column = row - int(move != _SKIP_SECOND), column - int(move != _SKIP_FIRST)
    return float(best[reached]), pairs[::-1]


def _turns(first: Ints, second: Ints) -> list[tuple[int, int]]:
    """Return places at which to cut both cycles: where they were found to begin, or at their rarest shared kernel.

    A cut anywhere else in one of them would be off by as many kernels as the other has gained or lost before it.
    """
    counts = Counter(first.tolist()), Counter(second.tolist())
    if not (shared := counts[0].keys() & counts[1].keys()):
        return [(0, 0)]
    rarest = min(shared, key=lambda name: (counts[0][name] != counts[1][name], counts[1][name], name))
    own = int(np.argmax(first == rarest))
    turns = [(0, 0), *((own, other) for other in np.flatnonzero(second == rarest).tolist())]
    return list(dict.fromkeys(turns))[: min(_MOST_TURNS, max(2, _TURNED_KERNELS // (len(first) + len(second))))]


def _gemm_or_launch(launch: Launch) -> object:
    return (launch.operator, launch.problem[:3]) if launch.problem else launch


def _moved(first: Sequence[StepPlace], second: Sequence[StepPlace], pairs: Pairs) -> Pairs:
    """Pair what is left and is alike, though out of order, as on several streams."""
    taken = [{pair[side] for pair in pairs} for side in range(2)]
    found = []
    for key in (_gemm_or_launch, attrgetter("name")):
        free = defaultdict[object, deque[int]](deque)
        for at in (at for at in range(len(second)) if at not in taken[1]):
            free[key(second[at].launch)].append(at)
        for at in (at for at in range(len(first)) if at not in taken[0]):
            if partners := free[key(first[at].launch)]:
                found.append((at, partners.popleft()))
                taken[0].add(at)
                taken[1].add(found[-1][1])
    return found


def align(first: Sequence[StepPlace], second: Sequence[StepPlace], may_turn: bool) -> Pairs:
    """Return the pairs of places. With `may_turn`, the two may begin at different points of one cycle."""
    numbers: dict[Hashable, int] = {None: 0}
    (codes, order), (other_codes, other_order) = _coded(first, second, numbers), _coded(second, first, numbers)
    turns = _turns(order.name, other_order.name) if may_turn else [(0, 0)]
    for own, other in turns:
        if np.array_equal(order.name, other_order.turned(other - own).name):
            return [(at, (at + other - own) % len(second)) for at in range(len(first))]

    @functools.lru_cache(_KEPT_SCORES)
    def scores(launch: int) -> Floats:
        return _scores(_Codes._make(column[launch] for column in codes), other_codes)

    tries = [(_in_order(order.turned(own), other_order.turned(other), scores), own, other) for own, other in turns]
    (_, pairs), own, other = max(tries, key=lambda entry: entry[0][0])
    pairs = [((a + own) % len(first), (b + other) % len(second)) for a, b in pairs]
    return sorted(pairs + _moved(first, second, pairs))

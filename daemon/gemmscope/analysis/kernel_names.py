"""What a kernel's name says: its purpose, its library and, for a GEMM, how it divides the work.

Only what the name states is returned. Equal descriptions do not make two kernels the same; `identity` decides that.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from gemmscope.model.recording import Problem

Purpose = Literal["gemm", "attention", "convolution", "elementwise", "collective", "other"]

_READ_CHARACTERS = 4096  # what matters comes early, and templates can run to megabytes
_SHORT_CHARACTERS = 60
_N = r"(\d{1,6})"
# The first that matches the function's name decides. Attention and convolutions are built of GEMMs, and say so.
_PURPOSES: dict[Purpose, str] = {
    "collective": r"^(nccl|rccl|msccl)|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|cross_device_reduce",
    "other": r"splitkreduce|reducesplitk|_postgsu|^cijk_(?!a[a-z]+_b[a-z]+_)",  # the helpers of a split GEMM
    "attention": r"flash_?(fwd|bwd|attn)|fmha|attention|attn|sdpa",
    "convolution": r"conv(?!er)|fprop|dgrad|wgrad|implicit_?gemm|^igemm_(fwd|bwd|wrw)|winograd|scudnn",
    "gemm": r"gemm|gemv|matmul|^(custom_)?cijk_|^nvjet|^wvsplitk|^triton_tem_\w*mm(_|$)",
    "elementwise": r"elementwise|^triton_poi_|multi_tensor_apply",
}
# Libraries whose kernels wait for other GPUs under plain names, such as dispatch and combine.
_WAITS_FOR_PEERS = re.compile(r"(void )?(deep_ep::|mori::|(nv|roc)shmem)|_ZN(7deep_ep|4mori)")
_TF32 = re.compile(r"tf32|tensorop_s1688gemm_\d")  # CUTLASS 2 names no input type after the instruction for it
_WRAPPERS = ("Kernel", "Kernel2", "device_kernel", "kentry")  # CUTLASS and CK tile: the kernel is their argument
_WRAPPED = re.compile(r"(void )?(cutlass::|ck_tile::kentry)|_ZN7(cutlass|ck_tile6kentry)")
_NO_PART = re.compile(r"^void |^std::enable_if<.*?>::type |\(anonymous namespace\)::|<unnamed>::")
_FUNCTOR = re.compile(r"\w+_kernel_(?:cuda|impl)\b|\w+_kernel(?=\()|\w*Functor\w*|\w+_functor\b|\w+Ops\b")
_GENERIC_FUNCTOR = re.compile(r"gpu_kernel_impl|(A|B|AB)?(Un|Bin)aryFunctor")


class KernelTraits(NamedTuple):
    """None is unstated. M and N are the library's own."""

    library: str | None = None  # Tensile, nvjet, CUTLASS, cuBLAS or CK
    tile: tuple[int, int] | None = None  # M and N
    depth: int | None = None  # the tile's K
    stages: int | None = None
    split_k: int | Literal["yes", "Stream-K"] | None = None  # 1 is no split, and "yes" a split of unstated size
    alignment: int | None = None  # the elements that it loads at once; 1 is for unaligned data
    instruction: str | None = None  # the matrix instruction's shape
    cluster: str | None = None
    architecture: str | None = None  # that it was written for
    transposes: str | None = None  # as TN


class TraitChange(NamedTuple):
    trait: str  # a field of KernelTraits
    baseline: str
    candidate: str

    @property
    def label(self) -> str:
        return f"{self.trait.replace('split_k', 'split-K')} {self.baseline} -> {self.candidate}"


def is_tf32(name: str) -> bool:
    return bool(_TF32.search(name[:_READ_CHARACTERS]))


def _mangled_function(name: str) -> str:
    """Return the last name of a mangled path, in which each follows its length."""
    rest, last = name.removeprefix("_Z").lstrip("NL"), name
    while length := re.match(r"[1-9]\d{0,3}", rest):
        end = length.end() + int(length[0])
        last, rest = rest[length.end() : end], rest[end:].removeprefix("L")
    return last


def _function(name: str) -> str:
    """Return the function's own name, without namespaces, template arguments and parameters."""
    if name.startswith("_Z"):
        return _mangled_function(name)
    paths = re.split(r"[<(,>]", _NO_PART.sub("", name), maxsplit=2)[:2]
    own, *inner = (path.rpartition("::")[2].strip() for path in paths)
    if own in _WRAPPERS and inner and not inner[0].isdigit():
        return inner[0] or own
    if own in _WRAPPERS and (kernel := re.search(r"::(\w+Kernel)<", name)):
        return kernel[1]
    if own == "kernel":  # its namespace says more
        return "::".join(paths[0].split("::")[-2:])
    return own.removesuffix(".kd") or name


@functools.lru_cache(maxsize=4096)
def purpose(name: str) -> Purpose:
    name = name[:_READ_CHARACTERS]
    if _WAITS_FOR_PEERS.match(name):
        return "collective"
    # Template arguments name types of every kind, so they count only where the function is a mere wrapper.
    texts = [_function(name).lower(), name.lower() if _WRAPPED.match(name) else ""]
    return next((kind for text in texts for kind, pattern in _PURPOSES.items() if re.search(pattern, text)), "other")


def _text(pattern: str, name: str, form: str = "{}") -> str | None:
    return form.format(*match.groups()) if (match := re.search(pattern, name)) else None


def _number(pattern: str, name: str) -> int | None:
    return int(match[1]) if (match := re.search(pattern, name)) else None


def _tile(pattern: str, name: str) -> tuple[tuple[int, int] | None, int | None]:
    """Return the tile and its depth, from a pattern with two or three groups."""
    if not (match := re.search(pattern, name)):
        return None, None
    m, n, *depth = (int(x) for x in match.groups() if x)
    return (m, n) if m and n else None, next(iter(depth), None)


def _tensile(name: str) -> KernelTraits:
    # hipBLASLt sets the factor at the launch and writes GSU0, or nothing.
    split_k = _number(rf"_GSU{_N}(?:_|$)", name) or None
    layout = re.search(r"Cijk_A(ilk|lik)(C?)_B(ljk|jlk)(C?)_", name)
    widths = [int(x) for x in re.findall(rf"_(?:GRVW[AB]?|GLVW[AB]){_N}(?=_|$)", name)]
    return KernelTraits(
        *("Tensile", *_tile(rf"_MT{_N}x{_N}x{_N}", name)),
        split_k="Stream-K" if _number(rf"_SK{_N}(?:_|$)", name) else split_k,
        alignment=min(widths, default=None),
        instruction=_text(rf"_MI{_N}x{_N}x", name, "{}×{}"),
        architecture=_text(r"_ISA([0-9a-f]+)", name, "gfx{}"),
        transposes=layout and (layout[2] or "NT"[layout[1] == "lik"]) + (layout[4] or "NT"[layout[3] == "jlk"]),
    )


def _nvjet(name: str) -> KernelTraits:
    return KernelTraits(
        *("nvjet", *_tile(rf"_{_N}x{_N}_{_N}x\d", name)),
        stages=_number(rf"_\d+x\d+_\d+x{_N}", name),
        split_k="yes" if "_splitK" in name else 1,
        cluster=_text(rf"_\d+x\d+_\d+x\d+_{_N}x{_N}", name, "{}×{}"),
        architecture=_text(r"_(sm\d+)_", name),
        transposes=_text(r"_([NT]{2})[NT]$", name),
    )


def _cutlass_2(name: str) -> KernelTraits:
    return KernelTraits(
        *("CUTLASS", *_tile(rf"_{_N}x{_N}_(?:{_N}x\d+_)?", name)),
        stages=_number(rf"_\d+x\d+_\d+x{_N}_", name),
        alignment=_number(rf"_align{_N}", name),
        instruction=_text(r"_([a-z]\d{3,6})(?:gemm|fprop|dgrad|wgrad)", name),
        architecture=_text(r"^cutlass_(\d+)_", name, "sm{}"),
        transposes=_text(r"_([NT]{2})(?:_|$)", name.upper()),
    )


def _cutlass_3(name: str) -> KernelTraits:
    return KernelTraits(
        *("CUTLASS", *_tile(rf"_{_N}x{_N}x{_N}_\d+x\d+x\d+_", name)),
        stages=_number(rf"_\d+x\d+x\d+_\d+x\d+x\d+_{_N}_", name) or None,  # 0 is automatic
        split_k="Stream-K" if "_stream_k" in name else None,
        alignment=_number(rf"_align{_N}", name),
        cluster=_text(rf"_\d+x\d+x\d+_{_N}x{_N}x\d+_", name, "{}×{}"),
        architecture=_text(r"_(sm\d+)", name),
        transposes=_text(r"_([NT]{2})[NT]_", name.upper()),
    )


def _xmma(name: str) -> KernelTraits:
    return KernelTraits(
        *("cuDNN" if "cudnn" in name else "cuBLAS", *_tile(rf"_tilesize{_N}x{_N}x{_N}", name)),
        stages=_number(rf"_stage{_N}", name),
        split_k="yes" if re.search(r"_split_k_kernel|_segment_k_on", name) else None,
        alignment=_number(rf"_align[a-c]?{_N}", name),
        architecture=_text(r"^(sm\d+)_", name),
        transposes=_text(r"_([NT]{2})_[NT]_", name.upper()),
    )


def _older_cublas(name: str) -> KernelTraits:
    return KernelTraits(
        *("cuBLAS", *_tile(rf"_{_N}x{_N}_(?:.*stages_{_N}x)?", name)),
        stages=_number(rf"_stages_\d+x{_N}", name),
        alignment=_number(rf"_ldg{_N}", name),
        instruction=_text(r"_([a-z]\d{3,6})gemm", name),
        architecture=name.partition("_")[0],
        transposes=_text(r"_([NT]{2})$", name.upper()),
    )


def _ck(name: str) -> KernelTraits:
    if "BlkTile" in name:  # as ckProfiler prints an instance
        widths = re.search(rf"VmemReadVec: {_N}x{_N}", name)
        return KernelTraits(
            *("CK", *_tile(rf"BlkTile: {_N}x{_N}x{_N}", name)),
            split_k=_number(rf"KBatch:? {_N}", name),
            alignment=min(map(int, widths.groups())) if widths else None,
            instruction=_text(rf"WaveTile: {_N}x{_N}", name, "{}×{}"),
        )
    # What comes before varies, but each C-shuffle template has these nine numbers just before its first sequence.
    nine = re.search(rf"{f', {_N}' * 9}, ck::Sequence<", name) or re.search(rf"{f'Li{_N}E' * 9}NS_8Sequence", name)
    if not nine or "cshuffle" not in name.lower():
        return KernelTraits("CK")
    m, n, k, _, _, m_instruction, n_instruction, m_repeats, n_repeats = sizes = list(map(int, nine.groups()))
    if not all(sizes) or m % (m_instruction * m_repeats) or n % (n_instruction * n_repeats):
        return KernelTraits("CK")
    return KernelTraits("CK", (m, n), k, instruction=f"{m_instruction}×{n_instruction}")


_DECODERS: dict[str, Callable[[str], KernelTraits]] = {
    r"(Custom_)?Cijk_": _tensile,
    r"nvjet_": _nvjet,
    r"cutlass_\d+_": _cutlass_2,
    r"cutlass3x_": _cutlass_3,
    r"sm\d+_xmma_": _xmma,
    r"(maxwell|volta|turing|ampere)_\w*gemm": _older_cublas,
}


@functools.lru_cache(maxsize=4096)
def decode(name: str) -> KernelTraits:
    name = name[:_READ_CHARACTERS]
    if re.match(r"(void )?ck(_tile)?::|_ZN(2ck|7ck_tile)|Device\w*(Gemm|Conv)", name):
        return _ck(name)
    function = _function(name)
    return next((read(function) for start, read in _DECODERS.items() if re.match(start, function)), KernelTraits())


def decode_launch(name: str, grid: tuple[int, int, int] | None, problem: Problem | None) -> KernelTraits:
    """Decode the name, and take Tensile's split from the grid, in workgroups, since hipBLASLt does not name it."""
    traits = decode(name)
    if traits.library != "Tensile" or traits.split_k or not (traits.tile and grid and problem):
        return traits
    rows, columns = (-(-(size or 0) // tile) for size, tile in zip((problem.m, problem.n), traits.tile, strict=True))
    tiles, workgroups = rows * columns * (problem.batch or 1), math.prod(grid)
    return traits._replace(split_k=workgroups // tiles) if tiles and workgroups % tiles == 0 else traits


def _shown(trait: str, value: object) -> str:
    if isinstance(value, tuple):
        return "×".join(map(str, value))
    return "no" if (trait, value) == ("split_k", 1) else str(value)


def differences(baseline: str | KernelTraits, candidate: str | KernelTraits) -> list[TraitChange]:
    """Return the traits that both state, and in which they differ."""
    first, second = (decode(x) if isinstance(x, str) else x for x in (baseline, candidate))
    return [
        TraitChange(trait, _shown(trait, a), _shown(trait, b))
        for trait, a, b in zip(KernelTraits._fields, first, second, strict=True)
        if a is not None and b is not None and a != b and not ("yes" in (a, b) and 1 not in (a, b))
    ]


def short_name(name: str, split_k: int | None = None) -> str:
    """Return a name for a table, with a split that only the solution tells. Different kernels can share one."""
    name = name[:_READ_CHARACTERS]
    if name.startswith(("Memcpy ", "Memset ")):
        return name[:_SHORT_CHARACTERS]
    short, traits = _function(name), decode(name)
    traits = traits._replace(split_k=traits.split_k or split_k)
    if traits.tile:
        split = {None: None, 1: None, "yes": "split-K", "Stream-K": "Stream-K"}
        parts = [
            f"{traits.library} {'×'.join(str(x) for x in (*traits.tile, traits.depth) if x)}",
            traits.transposes,
            split.get(traits.split_k, f"split-K {traits.split_k}"),
            f"align{traits.alignment}" if traits.library == "CUTLASS" and traits.alignment else None,
        ]
        short = " ".join(filter(None, parts))
    elif "at::native::" in name and re.search("elementwise_kernel|^reduce_kernel|^multi_tensor_apply", short):
        # PyTorch runs hundreds of operations through these few templates.
        functors = [x for x in _FUNCTOR.findall(name.partition(short)[2]) if not _GENERIC_FUNCTOR.match(x)]
        short = f"{re.sub(r'_kernel.*', '', short)} {functors[0]}" if functors else short
    return short if len(short) <= _SHORT_CHARACTERS else short[: _SHORT_CHARACTERS - 3] + "..."

"""The device, the random numbers and the memory allocator that a run uses."""

import ctypes
import hashlib
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch

from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError, unknown_name

T = TypeVar("T")


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdigit()):
        raise unknown_name("device", name, ["auto", "cpu", "cuda"])
    if kind == "cuda" and not torch.cuda.is_available():
        raise ExplainkitError(
            "No CUDA device is available to this build of PyTorch. Use --device cpu or auto."
        )
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise ExplainkitError(f"There is no device {name}. Use --device cuda.")
    return torch.device(name)


def hardware(device: torch.device) -> str:
    """The processor's name, for the record of a run."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = (
            next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
        )
    return f"{name}, {torch.get_num_threads()} thread(s)"


def derive_seed(*parts: object) -> int:
    """A 31-bit seed that depends on `parts` alone, in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big") >> 1


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch for a block, and give the caller's random state back afterwards."""
    on_gpu, seed = device.type == "cuda", seed % 2**63
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def tune_process() -> None:
    """Process-wide speed settings, which only the command line may make."""
    # Otherwise glibc returns each large tensor to the kernel, only to fault it in again.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 512 << 20)


def node_budget(device: torch.device) -> int:
    """How many nodes one pass should hold: few enough for a CPU's cache, or enough for a GPU."""
    return 262_144 if device.type == "cuda" else 10_240


def in_chunks(
    function: Callable[[Graphs], T], graphs: Graphs, device: torch.device, nodes: int | None = None
) -> list[T]:
    """Apply `function` to consecutive chunks, halving any that exhausts the memory."""

    def attempt(chunk: Graphs) -> list[T]:
        try:
            return [function(chunk)]
        except torch.OutOfMemoryError:
            if len(chunk) == 1:
                raise ExplainkitError(
                    f"One graph of {chunk.num_nodes:,} nodes does not fit in the memory of "
                    f"{device}. Use --device cpu."
                ) from None
        # Outside the handler, whose traceback would keep the failed pass's tensors alive.
        torch.cuda.empty_cache()
        halves = range(len(chunk) // 2), range(len(chunk) // 2, len(chunk))
        return [part for half in halves for part in attempt(chunk.take(half))]

    chunks = graphs.chunks(nodes or node_budget(device))
    return [part for chunk in chunks for part in attempt(chunk)]

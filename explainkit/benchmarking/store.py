"""A results folder: each finished run once in results.jsonl, and the latest failures beside it."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from explainkit.errors import ExplainkitError
from explainkit.files import atomic_write, check_writable

Line = dict[str, Any]
_DIGITS = 5
_REQUIRED = (
    "key",
    "configuration",
    "data_key",
    "dataset",
    "data",
    "metric",
    "valid",
    "split",
    "prediction",
    "explainers",
    "hardware",
)


class Store:
    """No line is ever removed. Every write is atomic, so a kill leaves no half of one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lines = {line["key"]: line for line in read_results(folder / "results.jsonl")}
        self.failures: list[Line] = []

    def add(self, line: Line) -> None:
        if checkpoint := line.pop("checkpoint", None):
            line["checkpoint"] = f"checkpoints/{line['key']}.pt"
            with atomic_write(check_writable(self.folder / line["checkpoint"])) as file:
                file.write(checkpoint)
        self.lines[line["key"]] = _rounded(line)
        self.write("results.jsonl", _json_lines(self.lines.values()))

    def move_to_end(self, keys: Collection[str]) -> None:
        """Make these lines the newest."""
        if keys:
            for key in keys:
                self.lines[key] = self.lines.pop(key)
            self.write("results.jsonl", _json_lines(self.lines.values()))

    def add_failure(self, line: Line) -> None:
        self.failures.append(line)
        self.write("failures.jsonl", _json_lines(self.failures))

    def recall_failures(self) -> None:
        with suppress(OSError, ValueError):
            texts = (self.folder / "failures.jsonl").read_bytes().splitlines()
            found = (line for line in map(json.loads, texts) if isinstance(line, dict))
            self.failures = [line for line in found if "configuration" in line]

    def forget_failures(self) -> None:
        (self.folder / "failures.jsonl").unlink(missing_ok=True)

    def write(self, name: str, text: str) -> None:
        with atomic_write(self.folder / name) as file:
            file.write(text.encode(errors="replace"))


@contextmanager
def opened_store(folder: Path) -> Iterator[Store]:
    check_writable(folder / "results.jsonl")
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise ExplainkitError(
            f"Another benchmark is writing to {folder}. Wait for it, or choose another --out."
        ) from error
    with lock:
        yield Store(folder)


def read_results(path: Path) -> list[Line]:
    """The lines of a results file, oldest first; none if there is no such file."""
    lines = []
    for number, text in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            line = None
        if not (isinstance(line, dict) and all(key in line for key in _REQUIRED)):
            raise ExplainkitError(
                f"Line {number} of {path} is not a benchmark result. Delete that line, or choose "
                "another --out."
            )
        lines.append(line)
    return lines


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        exact = ("config", "settings", "data")
        return {key: item if key in exact else _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value


def _json_lines(lines: Iterable[Line]) -> str:
    return "".join(json.dumps(line, separators=(",", ":"), default=str) + "\n" for line in lines)

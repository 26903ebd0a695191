"""Text files in whatever encoding and compression they were saved, read line by line."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from explainkit.data.options import check_limit, limit
from explainkit.errors import ExplainkitError, first_line, log

_BLOCK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ExplainkitError(
            f"{path.name} is a truncated or damaged gzip file. Restore or compress it again."
        ) from error
    except OSError as error:
        raise ExplainkitError(f"Cannot read {path}: {error.strerror or error}.") from error


def detect_encoding(path: Path, chosen: str | None = None) -> str:
    """By byte-order mark, else UTF-16 by its zeros, else UTF-8 if all of it is, else cp1252."""
    if chosen:
        try:
            "".encode(chosen)
        except LookupError as error:
            raise ExplainkitError(f"Unknown encoding '{chosen}'. Correct --encoding.") from error
        return chosen
    with open_bytes(path) as file:
        block = file.read(_BLOCK)
        for mark, encoding in _MARKS:
            if block.startswith(mark):
                return encoding
        if block.count(0) > len(block) / 4:
            return "utf-16-be" if block[::2].count(0) > block[1::2].count(0) else "utf-16-le"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = file.read(_BLOCK)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            log.info("%s is not UTF-8; reading it as Windows-1252 (see --encoding).", path.name)
            return "cp1252"
    return "utf-8"


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines with their endings. A line past the limit is refused before all of it is read."""
    longest = limit("line_bytes")
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding, errors="replace", newline="")
        try:
            for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
                if len(line) > longest:
                    check_limit("line_bytes", len(line), f"Line {number} of {path.name}")
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise ExplainkitError(
                f"{path.name} is not {encoding} text: {first_line(error)}. Correct --encoding."
            ) from error

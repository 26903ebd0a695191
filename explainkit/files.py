"""Where files live, and how to write one without ever leaving it half written."""

import os
import stat
import sys
import tempfile
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from explainkit.errors import ExplainkitError, first_line

PathLike = str | os.PathLike[str]


def cache_dir() -> Path:
    """The folder for downloads and derived data."""
    if chosen := os.environ.get("EXPLAINKIT_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("explainkit")


def data_dir(chosen: PathLike | None) -> Path | None:
    """The user's folder of benchmark data, which is never written to."""
    folder = chosen or os.environ.get("EXPLAINKIT_DATA")
    return Path(folder).expanduser() if folder else None


def resource_dir(name: str) -> Path:
    """A shipped folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        content = Path(path).read_bytes()
        utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        return tomllib.loads(content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace"))
    except OSError as error:
        raise ExplainkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ExplainkitError(
            f"{path} is not valid TOML: {first_line(error)}. Correct it."
        ) from error


def check_writable(path: PathLike) -> Path:
    """Fail now, rather than after the work, if `path` cannot be written."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise ExplainkitError(f"Cannot write {target}: it is a folder. Give a file name.")
    if _is_stream(target):
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise _write_error(target, error) from error
    if target.exists() and not os.access(target, os.W_OK):
        raise ExplainkitError(f"Cannot write {target}: it is read-only. Choose another --out.")
    return target


def check_not_input(out: PathLike, *inputs: object) -> None:
    """Refuse an output path that names one of the files being read."""
    for source in inputs:
        if (
            isinstance(source, str | os.PathLike)
            and os.path.isfile(source)
            and os.path.isfile(out)
            and os.path.samefile(source, out)
        ):
            raise ExplainkitError(f"Writing {out} would replace an input. Choose another --out.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and on disk."""
    target = Path(path)
    if _is_stream(target):
        with target.open("wb") as stream:
            yield stream
        return
    real = target.resolve()
    partial = real.with_name(f".{real.name[:80]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if real.exists() and sys.platform != "win32":
            partial.chmod(stat.S_IMODE(real.stat().st_mode))
        os.replace(partial, real)
    except OSError as error:
        raise _write_error(target, error) from error
    finally:
        partial.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Pipes and devices such as /dev/stdout are written to, never replaced."""
    return path.is_fifo() or path.is_char_device()


def _write_error(path: Path, error: OSError) -> ExplainkitError:
    cause = error.strerror or str(error)
    if isinstance(error, FileExistsError):
        cause = "its folder is a file"
    return ExplainkitError(f"Cannot write {path}: {cause}. Make room or choose another --out.")

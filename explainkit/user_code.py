"""Running a Python file that the user named. Nothing else in explainkit executes their code."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from explainkit.errors import ExplainkitError, first_line


def is_code_reference(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def load_function(reference: str) -> Callable[..., Any]:
    """The callable that `FILE.py:NAME` names."""
    file, _, name = reference.rpartition(":")
    function: Callable[..., Any] | None = getattr(run_file(file), name, None)
    if not callable(function):
        raise ExplainkitError(
            f"{file} defines no function '{name}'. Check the name after the colon."
        )
    return function


def run_file(file: str | Path) -> ModuleType:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ExplainkitError(f"There is no Python file at {file}. Check the path.")
    return _imported(path, path.stat().st_mtime_ns)


@cache
def _imported(path: Path, modified: int) -> ModuleType:
    name = f"explainkit_user_{path.stem}_{_imported.cache_info().currsize}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ExplainkitError(f"{path} is not a Python file. Give one that ends in .py.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # As when the file is run directly, it may import its neighbours.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # What it prints must not end up among results on stdout.
        with redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ExplainkitError(
            f"Running {path.name} failed with {type(error).__name__}: {first_line(error)}. Correct "
            "the file; code that trains belongs under `if __name__ == '__main__':`."
        ) from error
    return module

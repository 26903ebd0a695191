"""The command line: options and messages only. Heavy libraries load inside the commands."""

import atexit
import gc
import logging
import os
import signal
import sys
from types import FrameType

from explainkit.errors import ExplainkitError, first_line, log


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Without the control characters through which a file's text could steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def main() -> None:
    # Importing PyTorch makes a million lasting objects. At the default pace the collector would
    # walk them again and again, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from explainkit.cli.commands import app
    from explainkit.progress import showing_progress

    def terminate(_signal: int, _frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    try:
        with showing_progress():
            app(prog_name="explainkit")
    except ExplainkitError as error:
        if os.environ.get("EXPLAINKIT_TRACEBACK"):
            raise
        say(f"Error: {' '.join(str(error).splitlines())}")
        sys.exit(1)
    except (OSError, MemoryError) as error:
        say(f"Error: {first_line(error)}.")
        sys.exit(1)

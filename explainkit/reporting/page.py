"""Findings as one self-contained HTML page."""

import base64
import gzip
import html
import json
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from explainkit.files import PathLike, atomic_write, check_writable, resource_dir
from explainkit.metrics.glossary import METRICS, PREDICTION_METRICS, number

_SCRIPTS = ("dom.js", "drawing.js", "example.js", "explorer.js", "charts.js", "main.js")


@dataclass(repr=False)
class Report:
    """`findings` holds every figure on the page as plain values. A notebook displays the page."""

    findings: dict[str, Any]

    def __repr__(self) -> str:
        names = ", ".join(model["name"] for model in self.findings["models"])
        return f"Report({names} on {self.findings['dataset']})"

    @cached_property
    def html(self) -> str:
        folder = resource_dir("templates")
        script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
        return (
            templates()
            .get_template("report.html.j2")
            .render(
                self.findings,
                style=Markup((folder / "report.css").read_text("utf-8")),
                script=Markup(script),
                packed_findings=_base64(_gzip(self._json().encode())),
                packed_plotly=_base64(_plotly()),
            )
        )

    def save(self, path: PathLike) -> None:
        _write(path, self.html)

    def save_json(self, path: PathLike) -> None:
        _write(path, self._json() + "\n")

    def _json(self) -> str:
        return json.dumps(self.findings, allow_nan=False, separators=(",", ":"))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        style = "width:100%;height:820px;border:0"
        return f'<iframe title="Report" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resource_dir("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "thousands": "{:,}".format,
        "percent": "{:.0%}".format,
    }
    environment.globals |= {
        "METRICS": METRICS,
        "PREDICTION_METRICS": PREDICTION_METRICS,
    }
    return environment


def _write(path: PathLike, text: str) -> None:
    content = text.encode(errors="replace")
    with atomic_write(check_writable(path)) as file:
        file.write(content)


@cache
def _plotly() -> bytes:
    bundle = resources.files("plotly") / "package_data" / "plotly.min.js"
    return _gzip(bundle.read_bytes())


def _gzip(content: bytes) -> bytes:
    return gzip.compress(content, 6, mtime=0)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()

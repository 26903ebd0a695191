"""Write docs/results.md, and a table for each of the papers' plans, from the stored runs.

python benchmarks/page/write.py [--check]
"""

import sys
from pathlib import Path

import claims
import figures
import jinja2
from runs import BENCHMARKS, PLANS, RESULTS, lines, rows, summary

from explainkit.benchmarking.formats import markdown


def table(cells: list[list[str]]) -> str:
    """Unlike the command's tables, these hold Markdown of our own, so nothing is escaped."""
    headings, *body = cells
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *body))


def pages() -> dict[Path, str]:
    plans = [f"{path.parent.name}/{path.stem}" for path in sorted(PLANS.glob("*/*.toml"))]
    written, coverage = {}, [["Plan", "Table", "Runs done"]]
    for plan in plans:
        written[RESULTS / f"{plan}.md"] = markdown(summary(plan))
        done, planned = (
            sum(x) for x in zip(*((len(r.runs), r.planned) for r in rows(plan)), strict=True)
        )
        link = f"[{summary(plan).title}](../benchmarks/results/{plan}.md)"
        coverage.append([f"`{plan}`", link, f"{done} of {planned}"])
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["table"] = table
    template = environment.from_string(Path(__file__).with_name("results.md.j2").read_text("utf-8"))
    runs = list(lines().values())
    page = template.render(claims=claims, figures=figures, coverage=coverage, runs=runs)
    return written | {BENCHMARKS.parent / "docs/results.md": page}


def main() -> None:
    for path, text in pages().items():
        if "--check" not in sys.argv:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")
        elif not path.exists() or path.read_text("utf-8") != text:
            sys.exit(f"{path} is out of date. Run: make docs")


if __name__ == "__main__":
    main()

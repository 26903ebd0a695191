"""A summary as Markdown, LaTeX and HTML. In each, the user's text stays text."""

import re
from collections.abc import Callable, Sequence

from markupsafe import Markup

from explainkit.benchmarking.tables import Summary, Table
from explainkit.files import resource_dir
from explainkit.reporting.page import templates

# In Unicode's order. pdfLaTeX rejects these as text.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
_LATEX = {
    **{chr(0x3B1 + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split())},
    "\u03bf": "$o$",
    "\u0394": r"$\Delta$",
    "\u2264": r"$\leq$",
    "\u2265": r"$\geq$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\u00b1": r"$\pm$",
    "\u2013": "--",
}


def markdown(summary: Summary) -> str:
    parts = [f"# {_in_markdown(summary.title)}\n", _in_markdown(summary.note) + "\n"]
    for table in summary.tables:
        parts.append(f"## {_in_markdown(table.title)}\n")
        parts.append(markdown_table(table.headings, table.cells))
    return "\n".join(parts)


def markdown_table(headings: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
    rows = [headings, ["---"] * len(headings), *cells]
    return "".join(f"| {' | '.join(map(_in_markdown, row))} |\n" for row in rows)


def latex(summary: Summary) -> str:
    """Tables to `\\input` into a document that loads booktabs and graphicx."""
    heading = f"% {_in_latex(summary.title)}\n% {_in_latex(summary.note)}\n"
    return "\n".join(
        [heading + "% Needs \\usepackage{booktabs,graphicx}.\n", *map(_tabular, summary.tables)]
    )


def html(summary: Summary) -> str:
    style = Markup((resource_dir("templates") / "report.css").read_text("utf-8"))
    return templates().get_template("benchmark.html.j2").render(summary=summary, style=style)


def _tabular(table: Table) -> str:
    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(_in_latex, cells)) + r" \\"

    alignment = ("l" * table.first_figure).ljust(len(table.headings), "c")
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{_in_latex(table.title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        row(table.headings),
        r"\midrule",
        *map(row, table.cells),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _in_markdown(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown.
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _in_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


FORMATS: dict[str, Callable[[Summary], str]] = {"md": markdown, "tex": latex, "html": html}

"""The papers' claims, each judged by one rule from the stored runs."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from runs import BASELINES, BIASES, COCO_PLAIN, LARGE_SETS, SMALL_MOLECULE_SETS, find, rows
from scipy.stats import ttest_ind_from_stats

from explainkit.benchmarking.tables import Row, Spread

# What is compared, and the figures of the side that should be ahead and of the other.
Comparison = tuple[str, Spread, Spread]
_FEWEST_SEEDS = 3
_SMALLEST_DIFFERENCE = 0.001


def direction(ours: Spread, theirs: Spread) -> int:
    """1 or -1 if Welch's test tells the means apart at the 5 % level, and else 0."""
    difference = ours.mean - theirs.mean
    if abs(difference) < _SMALLEST_DIFFERENCE:
        return 0
    if ours.deviation or theirs.deviation:
        sides = [(side.mean, side.deviation, len(side.values)) for side in (ours, theirs)]
        if ttest_ind_from_stats(*sides[0], *sides[1], equal_var=False).pvalue >= 0.05:
            return 0
    return int(math.copysign(1, difference))


def judged(comparisons: list[Comparison]) -> tuple[str, str]:
    """The verdict and its evidence."""
    signs, evidence = [], []
    for name, ours, theirs in comparisons:
        if min(len(ours.values), len(theirs.values)) < _FEWEST_SEEDS:
            continue
        signs.append(direction(ours, theirs))
        difference = f"{round(ours.mean - theirs.mean, 3) + 0:+.3f}"
        evidence.append(f"{name}: " + (f"**{difference}**" if signs[-1] else difference))
    if not signs:
        return "Not run", ""
    if missing := len(comparisons) - len(signs):
        evidence.append(f"{missing} more not run")
    if 1 in signs:
        verdict = "Holds" if set(signs) == {1} else "Mixed" if -1 in signs else "Holds in part"
    else:
        verdict = "Does not hold" if -1 in signs else "Not shown"
    return verdict + (", as far as run" if missing else ""), "; ".join(evidence)


def _accuracy(row: Row) -> Spread:
    return row.test


def _precision(row: Row) -> Spread:
    return row.explainer("rationale", "precision_at_5")


def _over_plain_on_motifs(method: str, preset: str) -> Iterator[Comparison]:
    label = COCO_PLAIN if (method, preset) == ("coco", "paper") else ""
    cases = {f"bias {bias}": {"bias": bias} for bias in BIASES}
    if preset == "paper":
        cases["GCN"] = {"bias": 0.9, "backbone": "gcn"}
    for name, case in cases.items():
        row = partial(find, f"spmotif_{preset}", preset=preset, **case)
        yield name, row(method).test, row("plain", label=label).test


def _over_baselines(method: str, figure: Callable[[Row], Spread]) -> Iterator[Comparison]:
    # CoCo's paper does not compare with GIL.
    names = [name for name in BASELINES if (method, name) != ("coco", "gil")]
    for bias in BIASES:
        figures = {name: figure(find("spmotif_paper", name, bias=bias)) for name in names}
        best = max(names, key=lambda name: figures[name].mean if figures[name] else math.inf)
        yield (
            f"bias {bias}, {best}",
            figure(find("spmotif_paper", method, bias=bias)),
            figures[best],
        )


def _on_molecules(method: str, preset: str, other: str = "plain") -> Iterator[Comparison]:
    label = COCO_PLAIN if (method, preset, other) == ("coco", "paper", "plain") else ""
    for dataset in SMALL_MOLECULE_SETS:
        row = partial(find, "molecules", dataset=dataset, preset=preset)
        yield dataset, row(method).test, row(other, label=label).test


def _over_plain_on_large_sets(method: str) -> Iterator[Comparison]:
    for dataset in LARGE_SETS:
        row = partial(find, "large", dataset=dataset, preset="tuned")
        yield dataset, row(method).test, row("plain").test


def _over_variants(method: str, *labels: str) -> Iterator[Comparison]:
    row = partial(find, "ablations", method, "molbbbp")
    return ((label, row().test, row(label=label).test) for label in labels)


def _hybrids() -> Iterator[Comparison]:
    for name in ("disc", "grea", "gsat", "dare"):
        yield name, *(find("ablations", each, "molbbbp").test for each in (f"{name}+c2r", name))


def _best_in_sweep(plan: str, setting: str, value: int) -> Iterator[Comparison]:
    sweep = [row for row in rows(plan) if row.cell.data.get("bias") == 0.9]
    values = {row.cell.settings.get(setting, value): row.test for row in sweep}
    return ((f"against {each:g}", values[value], values[each]) for each in values if each != value)


def claims() -> list[tuple[str, str, str]]:
    """Each claim of the papers, under their protocols, with its verdict and evidence."""
    removed = ("without cycle", "without counterfactuals", "without distillation")
    plain = "beats `plain` with the same encoder"
    return _all_judged(
        {
            f"C2R {plain} on Spurious-Motif": _over_plain_on_motifs("c2r", "paper"),
            "C2R beats the best baseline there": _over_baselines("c2r", _accuracy),
            "C2R has a higher Precision@5 than the best baseline": _over_baselines(
                "c2r", _precision
            ),
            f"C2R {plain} on molecules": _on_molecules("c2r", "paper"),
            "Each of C2R's three losses helps (molbbbp)": _over_variants("c2r", *removed),
            "InfoNCE aligns better than KL or MSE (molbbbp)": _over_variants(
                "c2r", "C2R-KL", "C2R-MSE"
            ),
            "C2R improves other methods as a hybrid (molbbbp)": _hybrids(),
            "Three environments are best on Spurious-Motif": _best_in_sweep(
                "c2r/environments", "environments", 3
            ),
            f"CoCo {plain} on Spurious-Motif": _over_plain_on_motifs("coco", "paper"),
            "CoCo beats the best baseline there, with its larger encoder": _over_baselines(
                "coco", _accuracy
            ),
            f"CoCo {plain} on molecules": _on_molecules("coco", "paper"),
            "Each of CoCo's two losses helps (molbbbp)": _over_variants(
                "coco", "CoCo-P", "CoCo-M", "CoCo-PM"
            ),
            "An upper percentile of 90 is best": _best_in_sweep("coco/table4", "window_high", 90),
        }
    )


def tuned_claims() -> list[tuple[str, str, str]]:
    """Whether the methods earn their keep under `tuned`."""
    questions = {}
    for method, name in (("c2r", "C2R"), ("coco", "CoCo")):
        questions |= {
            f"{name} beats `plain` on Spurious-Motif": _over_plain_on_motifs(method, "tuned"),
            f"{name} beats `plain` on molecules": _on_molecules(method, "tuned"),
            f"{name} beats `plain` on the larger sets": _over_plain_on_large_sets(method),
            f"{name} beats a random forest": _on_molecules(method, "tuned", "random_forest"),
        }
    return _all_judged(questions)


def _all_judged(questions: dict[str, Iterator[Comparison]]) -> list[tuple[str, str, str]]:
    return [(claim, *judged(list(comparisons))) for claim, comparisons in questions.items()]

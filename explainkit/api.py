"""The functions behind the commands that use a trained model.

`model` is a checkpoint's path, `zoo:NAME`, or what `train`, `load` or `wrap` returned.
`data` is anything that `load_dataset` takes, labelled or not, and `data_options` are its options.
`budgets` gives the slow explainers their steps, samples or epochs: by name, or one for all.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from explainkit.data.task import Label
from explainkit.errors import ExplainkitError
from explainkit.explainers import explainer_names
from explainkit.explainers.explanation import Explanation
from explainkit.explainers.runner import Runner
from explainkit.files import PathLike, check_not_input, check_writable
from explainkit.inference.analysis import SAMPLE_GRAPHS, Analysis, balanced_order, checked_outputs
from explainkit.inference.figures import evaluation_figures
from explainkit.inference.selection import Selection, check_graph_limit
from explainkit.inference.streaming import explanations, prediction_rows
from explainkit.models.base import Model
from explainkit.models.loading import as_model

if TYPE_CHECKING:
    from explainkit.reporting.page import Report


def evaluate(
    model: Model | PathLike,
    data: Any = None,
    *,
    split: str | None = None,
    explainers: str | Sequence[str] | None = None,
    limit: int | None = None,
    target: Label | None = None,
    target_task: str | int | None = None,
    seed: int = 0,
    budgets: Mapping[str, int] | int | None = None,
    data_dir: PathLike | None = None,
    **data_options: Any,
) -> dict[str, Any]:
    """Score the predictions and the explainers, and say which explanation to believe.

    Predictions are scored on every graph, and so are the quick explainers if there is a truth to
    compare with. The costly ones get a sample of 200. `limit` gives every explainer that many.
    The result is the dict that `explainkit evaluate --json` prints.
    """
    check_graph_limit(limit)
    opened = as_model(model)
    names = explainer_names(explainers, opened.has_rationale)
    runner = Runner(opened, target, target_task, seed, budgets)
    dataset, split_name = Selection(data, split, data_dir, data_options).load(opened)
    out = checked_outputs(runner, dataset)
    has_truth = any(record.truth is not None for record in dataset.records)
    order = balanced_order(runner.predicted(out), seed)
    order = order[: limit or (None if has_truth else SAMPLE_GRAPHS)]
    sample = limit or SAMPLE_GRAPHS
    analysis = Analysis(runner, dataset, split_name, out, order, len(order), sample)
    analysis.run(names)
    return evaluation_figures(analysis)


def predict(
    model: Model | PathLike,
    data: Any = None,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    **data_options: Any,
) -> list[dict[str, Any]]:
    """One dict for each input row, in order, with the columns of `explainkit predict`."""
    selection = Selection(data, split, data_dir, data_options)
    return list(prediction_rows(as_model(model), selection)[1])


def explain(
    model: Model | PathLike,
    data: Any = None,
    explainers: str | Sequence[str] | None = None,
    *,
    split: str | None = None,
    limit: int | None = None,
    target: Label | None = None,
    target_task: str | int | None = None,
    seed: int = 0,
    budgets: Mapping[str, int] | int | None = None,
    data_dir: PathLike | None = None,
    **data_options: Any,
) -> list[Explanation]:
    """One `Explanation` for each input row, or for each of the first `limit`, in order."""
    runner = Runner(as_model(model), target, target_task, seed, budgets)
    selection = Selection(data, split, data_dir, data_options)
    return list(explanations(runner, selection, explainers, limit))


def report(
    model: Model | PathLike | Sequence[Model | PathLike],
    data: Any = None,
    *,
    out: PathLike | None = None,
    split: str | None = None,
    explainers: str | Sequence[str] | None = None,
    limit: int | None = None,
    target: Label | None = None,
    target_task: str | int | None = None,
    seed: int = 0,
    budgets: Mapping[str, int] | int | None = None,
    command: str | None = None,
    data_dir: PathLike | None = None,
    **data_options: Any,
) -> "Report":
    """Build the report of one model, or of several on the same graphs, and save it if `out` is set.

    It explains `limit` graphs, 200 by default. `command` is shown as the way it was made. The
    result has `findings` (plain values), `html`, `save(path)` and `save_json(path)`.
    """
    from explainkit.reporting.findings import gather_findings
    from explainkit.reporting.page import Report

    check_graph_limit(limit)
    given = list(model) if isinstance(model, list | tuple) else [model]
    if not given:
        raise ExplainkitError("A report needs a model. Give at least one.")
    models = [as_model(each) for each in given]  # type: ignore[arg-type]
    if out is not None:
        sources = (file for each in models for file in each.source_files())
        check_not_input(out := check_writable(out), data, *sources)
    runners = [Runner(each, target, target_task, seed, budgets) for each in models]
    names = [explainer_names(explainers, each.has_rationale) for each in models]
    selection = Selection(data, split, data_dir, data_options)
    if data is None and split is None:
        selection.data = models[0].stand_in_data(data_dir)
    result = Report(gather_findings(runners, names, selection, limit or SAMPLE_GRAPHS, command))
    if out is not None:
        result.save(out)
    return result

"""The one training loop. It knows a method only through the hooks of `Method`."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.methods.base import Method, frozen
from explainkit.metrics.prediction import main_metric, with_thresholds
from explainkit.nn.backbones import VirtualNode
from explainkit.nn.inputs import NodeEmbedding
from explainkit.progress import Advance, progress
from explainkit.runtime import derive_seed, node_budget, seeded
from explainkit.training.replay import fastest_steps
from explainkit.training.steps import Steps

_VALIDATION_NODES_ON_CPU = 8192


class Diverged(Exception):
    """The loss or the weights stopped being finite."""


@dataclass
class TrainingState:
    """Everything needed to go on. Randomness is not in it: each epoch is seeded by its number."""

    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = -1
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    finished: bool = False
    weights: dict[str, Tensor] | None = None
    optimiser: dict[str, Any] | None = None


def fit(
    method: Method,
    train: Graphs,
    valid: Graphs,
    seed: int,
    state: TrainingState,
    after_epoch: Callable[[TrainingState], None] = lambda state: None,
) -> None:
    """Train from `state` on prepared graphs, updating it after every epoch."""
    config, steps = method.config, fastest_steps(method, train.device)
    if state.weights is not None and state.optimiser is not None:
        method.load_state_dict(state.weights)
        steps.optimiser.load_state_dict(state.optimiser)
    else:
        with seeded(derive_seed(seed, "start"), train.device):
            initialise(method, train)

    valid_batches = validation_batches(valid)
    with progress("Training", config.epochs, len(state.history)) as advance:
        while not state.finished:
            epoch, started = len(state.history), time.perf_counter()
            with seeded(derive_seed(seed, epoch), train.device):
                terms = train_epoch(steps, train, epoch, advance)
            figures, logits = validate(method, valid_batches)
            loss = sum(terms.values())
            if not (math.isfinite(loss) and logits.isfinite().all()):
                raise Diverged(f"the loss became NaN or infinite in epoch {epoch + 1}")
            seconds = time.perf_counter() - started
            state.history.append(
                {"epoch": epoch + 1, "loss": loss, "terms": terms, "seconds": seconds} | figures
            )
            state.weights = _copied_weights(method, train.device)
            state.optimiser = steps.optimiser.state_dict()
            keep, state.finished = _judge(method, state.history)
            if keep:
                state.best_epoch, state.best_weights = epoch, state.weights
                if config.balance_classes:
                    state.thresholds = with_thresholds(method.task, logits, valid.y).thresholds
            after_epoch(state)
            advance(0, _status(method, state.history[-1]))


def initialise(method: Method, graphs: Graphs) -> None:
    """Fit the input statistics outside the hook, so that no override of it can skip them."""
    for module in method.modules():
        if isinstance(module, NodeEmbedding | VirtualNode):
            module.fit(graphs)
    method.train().start_training(graphs)


def _copied_weights(method: Method, device: torch.device) -> dict[str, Tensor]:
    """On the CPU, after one wait for a GPU instead of one for each tensor."""
    weights = {k: v.to("cpu", non_blocking=True, copy=True) for k, v in method.state_dict().items()}
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return weights


def train_epoch(
    steps: Steps,
    graphs: Graphs,
    epoch: int,
    advance: Advance = lambda amount=1, status=None: None,
) -> dict[str, float]:
    """One shuffled pass. Returns each loss term's mean."""
    method, config = steps.method, steps.method.config
    method.train().start_epoch(epoch)
    shuffled = graphs.take(torch.randperm(len(graphs), device="cpu"))
    totals: dict[str, list[Tensor]] = defaultdict(list)
    seen = 0
    with frozen(*method.resting()):
        for batch in steps.batches(shuffled):
            seen += len(batch)
            step_size = _step_size(config, (epoch + seen / len(graphs)) / config.epochs)
            for name, term in steps.take(batch, step_size).items():
                totals[name].append(term)
            advance(len(batch) / len(graphs))
    method.end_epoch()
    return {name: float(torch.stack(terms).mean()) for name, terms in totals.items()}


def _step_size(config: Any, done: float) -> float:
    """A cosine schedule warms up over the first 3 % of training and ends at 1 % of its peak."""
    if config.schedule == "constant":
        return float(config.learning_rate)
    decay = 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2
    return float(config.learning_rate * min(done / 0.03, 1) * decay)


def validation_batches(graphs: Graphs) -> list[Graphs]:
    """Cut once, so that each keeps its sparse matrices from epoch to epoch."""
    on_cpu = graphs.device.type == "cpu"
    return list(graphs.chunks(_VALIDATION_NODES_ON_CPU if on_cpu else node_budget(graphs.device)))


@torch.no_grad()
def validate(method: Method, batches: Iterable[Graphs]) -> tuple[dict[str, Any], Tensor]:
    """The figures of an epoch's history, and the logits [G, C]."""
    method.eval()
    heads: dict[str, list[Tensor]] = defaultdict(list)
    labels = []
    for batch in batches:
        labels.append(batch.y)
        h = method.embed(batch)
        out = method(batch, h)
        heads["valid"].append(out.logits)
        for name, logits in method.other_logits(batch, h, out).items():
            heads[f"valid_{name}"].append(logits)
    joined, y = {name: torch.cat(parts) for name, parts in heads.items()}, torch.cat(labels)
    figures = {name: main_metric(method.task, out, y) for name, out in joined.items()}
    figures["valid_loss"] = float(method.task.loss(joined["valid"], y))
    return figures, joined["valid"]


def _judge(method: Method, history: list[dict[str, Any]]) -> tuple[bool, bool]:
    """Whether to keep the last epoch's weights, and whether to stop."""
    config = method.config
    first = min(method.first_selectable_epoch(), config.epochs - 1)
    if len(history) <= first:
        return True, False
    sign = -1 if method.task.metric == "rmse" else 1
    # A validation split with one class has no ROC-AUC; its loss still ranks the epochs.
    scores = [
        -entry["valid_loss"] if entry["valid"] is None else sign * entry["valid"]
        for entry in history[first:]
    ]
    best = max(scores)
    waited = len(scores) - 1 - scores.index(best)
    stop = len(history) >= config.epochs or 0 < config.patience <= waited
    return scores[-1] >= best - config.tolerance * abs(best), stop


def _status(method: Method, entry: dict[str, Any]) -> str:
    metric = "undefined" if entry["valid"] is None else f"{entry['valid']:.3f}"
    return (
        f"epoch {entry['epoch']}/{method.config.epochs}  loss {entry['loss']:.3f}  "
        f"validation {method.task.metric} {metric}"
    )

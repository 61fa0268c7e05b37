"""Put a decision into words and plain figures. Everything here comes from what `decide` recorded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from .outcome import Decision

_NEIGHBOURS_NAMED = 5


@dataclass(frozen=True)
class Placement:
    """Where one pod goes, and why. `node` and the figures are None for a pod that was not placed.

    `low` and `high` bound a 90% interval. `neighbours` has the retention lost by each pod that loses any, by
    `namespace/name`; `turned_away` has the number of nodes that each rule rejected; `score` has the parts
    whose sum ranked the node.
    """

    namespace: str
    pod: str
    node: str | None = None
    retention: float | None = None
    low: float | None = None
    high: float | None = None
    basis: str | None = None
    extrapolated: bool = False
    neighbours: dict[str, float] = field(default_factory=dict)
    turned_away: dict[str, int] = field(default_factory=dict)
    score: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def explain(decision: Decision) -> Placement:
    pod, option = decision.pod, next(iter(decision.options), None)
    turned_away = _count_turned_away(decision)
    context = [*_rejections(decision, turned_away), *decision.notes]
    if option is None:
        verdict = "no node passed the filters" if decision.rejections else "the cluster has no nodes"
        reasons = [decision.obstacle or verdict, *context]
        return Placement(pod.namespace, pod.name, turned_away=turned_away, reasons=reasons)

    prediction = option.prediction
    losses = Counter({f"{e.pod.namespace}/{e.pod.name}": _round(e.expected_loss) for e in option.effects})
    neighbours = {name: float(loss) for name, loss in losses.most_common() if loss > 0}
    score = {part: _round(value) for part, value in option.score_parts.items()}
    reasons = [
        f"keeps {prediction.retention:.2f} of its speed on {option.node}"
        f" (90% interval {prediction.low:.2f} to {prediction.high:.2f}; basis: {prediction.basis}"
        + ("; extrapolated)" if prediction.extrapolated else ")"),
        _neighbours(neighbours, len(option.effects)),
        f"score {sum(score.values()):.4f} = "
        + ", ".join(f"{part} {value:+.4f}" for part, value in score.items())
        + f"; nodes that passed: {len(decision.scores)}"
        + (
            f", and {decision.unexamined} less promising ones were not predicted"
            if decision.unexamined
            else ""
        ),
    ]
    return Placement(
        pod.namespace,
        pod.name,
        option.node,
        _round(prediction.retention),
        _round(prediction.low),
        _round(prediction.high),
        prediction.basis,
        prediction.extrapolated,
        neighbours,
        turned_away,
        score,
        [*reasons, *context, *option.notes],
    )


def summarise(decision: Decision) -> dict[str, object]:
    """For a placed pod's annotation. Whoever may read it need not know its neighbours, so they go unnamed."""
    option = decision.options[0]
    prediction = option.prediction
    return {
        "retention": _round(prediction.retention),
        "low": _round(prediction.low),
        "high": _round(prediction.high),
        "basis": prediction.basis,
        "extrapolated": prediction.extrapolated,
        "score": {part: _round(value) for part, value in option.score_parts.items()},
        "turned_away": _count_turned_away(decision),
        "neighbours_lose": _round(sum(effect.expected_loss for effect in option.effects)),
        "notes": [*decision.notes, *option.notes],
    }


def _count_turned_away(decision: Decision) -> dict[str, int]:
    counts = Counter[str]()
    for rejection in decision.rejections:
        counts[rejection.rule] += len(rejection.nodes)
    return dict(counts.most_common())


def _neighbours(losses: dict[str, float], count: int) -> str:
    if not count:
        return "it has no neighbours"
    named = [f"{name} loses {loss:.2f}" for name, loss in losses.items() if loss >= 0.005]
    if not named:
        return "its neighbours lose nothing"
    rest = len(named) - _NEIGHBOURS_NAMED
    return (
        "neighbours: "
        + ", ".join(named[:_NEIGHBOURS_NAMED])
        + (f", and {rest} more lose less" if rest > 0 else "")
    )


def _rejections(decision: Decision, turned_away: dict[str, int]) -> Iterator[str]:
    for rule, count in turned_away.items():
        node, detail = min((r.nodes[0], r.detail) for r in decision.rejections if r.rule == rule)
        example = f"{node}: {detail}" if detail else node
        if count == 1:
            yield f"1 node turned away: {rule} ({example})"
        else:
            yield f"{count} nodes turned away: {rule} (such as {example})"


def _round(value: float) -> float:
    return round(value, 4) + 0.0  # the sum turns -0.0 into 0.0

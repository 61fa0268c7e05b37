"""Put a decision into words and plain figures. Everything here comes from what `decide` recorded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from .decision import GPU_MEMORY, Candidate, Decision

_NEIGHBOURS_NAMED = 5


@dataclass(frozen=True)
class Placement:
    """A Placement says where one pod goes, and why.

    `node` and the figures are None for a pod that was not placed, and the figures if its profile is missing.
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
    """Return a decision as `place` and REST show it."""
    pod = decision.pod
    rejected = _count_rejected(decision)
    background = [*_describe_rejections(decision, rejected), *decision.notes]
    if not decision.candidates:
        verdict = "no node passed the filters" if decision.rejections else "the cluster has no nodes"
        reasons = [decision.obstacle or verdict, *background]
        return Placement(pod.namespace, pod.name, turned_away=rejected, reasons=reasons)

    best = decision.candidates[0]
    if decision.is_guess:
        reasons = [f"its speed on {best.node} is unknown", *background, *best.notes]
        return Placement(pod.namespace, pod.name, best.node, turned_away=rejected, reasons=reasons)

    losses = _losses_by_name(best)
    score = _rounded_score(best)
    return Placement(
        namespace=pod.namespace,
        pod=pod.name,
        node=best.node,
        retention=_round(best.prediction.retention),
        low=_round(best.prediction.low),
        high=_round(best.prediction.high),
        basis=best.prediction.basis,
        extrapolated=best.prediction.extrapolated,
        neighbours=losses,
        turned_away=rejected,
        score=score,
        reasons=[
            _describe_prediction(best),
            _describe_neighbours(best, losses),
            _describe_score(decision, score),
            *background,
            *best.notes,
        ],
    )


def summarise(decision: Decision) -> dict[str, object]:
    """Return the content of a bound pod's decision annotation.

    Its neighbours go unnamed, since whoever may read the pod need not be allowed to know of them.
    """
    best = decision.candidates[0]
    placement = explain(decision)
    neighbours_lose = _round(sum(effect.expected_loss for effect in best.effects))
    return {
        "retention": placement.retention,
        "low": placement.low,
        "high": placement.high,
        "basis": placement.basis,
        "extrapolated": placement.extrapolated,
        "score": placement.score,
        "turned_away": placement.turned_away,
        "neighbours_lose": None if decision.is_guess else neighbours_lose,
        "notes": [*decision.notes, *best.notes],
    }


def show_amount(resource: str, amount: float) -> str:
    """Write an amount of a resource, which is in kube-scheduler's units, as cores, MiB or a count."""
    if resource == "cpu":
        return f"{amount / 1000:g}"
    is_bytes = resource in ("memory", "ephemeral-storage", GPU_MEMORY) or resource.startswith("hugepages-")
    return f"{amount / 2**20:,.0f} MiB" if is_bytes else f"{amount:.0f}"


def _count_rejected(decision: Decision) -> dict[str, int]:
    counts = Counter[str]()
    for rejection in decision.rejections:
        counts[rejection.rule] += len(rejection.nodes)
    return dict(counts.most_common())


def _losses_by_name(candidate: Candidate) -> dict[str, float]:
    """Return what each neighbour loses, the largest loss first, and leave out those that lose nothing."""
    losses = {
        f"{each.pod.namespace}/{each.pod.name}": _round(each.expected_loss) for each in candidate.effects
    }
    largest_first = sorted(losses, key=losses.__getitem__, reverse=True)
    return {name: losses[name] for name in largest_first if losses[name] > 0}


def _rounded_score(candidate: Candidate) -> dict[str, float]:
    return {part: _round(value) for part, value in candidate.score_parts.items()}


def _describe_prediction(candidate: Candidate) -> str:
    prediction = candidate.prediction
    facts = f"90% interval {prediction.low:.2f} to {prediction.high:.2f}; basis: {prediction.basis}"
    if prediction.extrapolated:
        facts += "; extrapolated"
    return f"keeps {prediction.retention:.2f} of its speed on {candidate.node} ({facts})"


def _describe_neighbours(candidate: Candidate, losses: dict[str, float]) -> str:
    if not candidate.effects:
        return "it has no neighbours"
    named = [f"{name} loses {loss:.2f}" for name, loss in losses.items() if loss >= 0.005]
    if not named:
        return "its neighbours lose nothing"
    text = "neighbours: " + ", ".join(named[:_NEIGHBOURS_NAMED])
    if len(named) > _NEIGHBOURS_NAMED:
        text += f", and {len(named) - _NEIGHBOURS_NAMED} more lose less"
    return text


def _describe_score(decision: Decision, score: dict[str, float]) -> str:
    parts = ", ".join(f"{part} {value:+.4f}" for part, value in score.items())
    text = f"score {sum(score.values()):.4f} = {parts}; nodes that passed: {len(decision.scores)}"
    if decision.unpredicted:
        text += f", and {decision.unpredicted} less promising ones were not predicted"
    return text


def _describe_rejections(decision: Decision, rejected: dict[str, int]) -> Iterator[str]:
    for rule, count in rejected.items():
        node, detail = min((each.nodes[0], each.detail) for each in decision.rejections if each.rule == rule)
        example = f"{node}: {detail}" if detail else node
        if count == 1:
            yield f"1 node rejected: {rule} ({example})"
        else:
            yield f"{count} nodes rejected: {rule} (such as {example})"


def _round(value: float) -> float:
    return round(value, 4) + 0.0  # The sum turns -0.0 into 0.0.

"""Read the rules that tie a pod's node to other pods': host ports, pod affinity and topology spread."""

from collections.abc import Iterable, Iterator, Mapping

from .schemas import Expression, LabelSelector, PodAffinity, PodAffinityTerm, PodSpec
from .values import NO_TOPOLOGY_RULES, HostPort, PodTerm, Requirement, SpreadConstraint, TopologyRules

_NOTHING = (Requirement("", "In", ()),)  # An absent selector selects no pod, where an empty one selects all.


def topology_rules_of(spec: PodSpec, labels: Mapping[str, str]) -> TopologyRules:
    """Return a pod's required rules."""
    rules = TopologyRules(
        host_ports=tuple(_host_ports(spec)),
        affinity=tuple(_pod_term(term, labels) for term in _required(spec.affinity.pod_affinity)),
        anti_affinity=tuple(_pod_term(term, labels) for term in _required(spec.affinity.pod_anti_affinity)),
        spread=tuple(_spread_constraints(spec, labels)),
    )
    return rules if any(rules) else NO_TOPOLOGY_RULES


def requirements_of(expressions: Iterable[Expression]) -> tuple[Requirement, ...]:
    """Return a selector's expressions as values."""
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)


def _required(affinity: PodAffinity) -> tuple[PodAffinityTerm, ...]:
    return affinity.required_during_scheduling_ignored_during_execution


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    """Yield the node's ports that a pod takes. On the host's network, every container port is one."""
    sidecars = (container for container in spec.init_containers if container.restart_policy == "Always")
    for container in (*spec.containers, *sidecars):
        for port in container.ports:
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number:
                address = "" if port.host_ip == "0.0.0.0" else port.host_ip
                yield HostPort(number, port.protocol or "TCP", address)


def _pod_term(term: PodAffinityTerm, labels: Mapping[str, str]) -> PodTerm:
    selector = (
        *selector_of(term.label_selector),
        *_by_own_labels(term.match_label_keys, "In", labels),
        *_by_own_labels(term.mismatch_label_keys, "NotIn", labels),
    )
    namespace_selector = None if term.namespace_selector is None else selector_of(term.namespace_selector)
    return PodTerm(term.topology_key, selector, term.namespaces, namespace_selector)


def _spread_constraints(spec: PodSpec, labels: Mapping[str, str]) -> Iterator[SpreadConstraint]:
    for each in spec.topology_spread_constraints:
        if each.when_unsatisfiable == "ScheduleAnyway":
            continue
        selector = (*selector_of(each.label_selector), *_by_own_labels(each.match_label_keys, "In", labels))
        yield SpreadConstraint(
            PodTerm(each.topology_key, selector),
            max_skew=each.max_skew,
            min_domains=each.min_domains,
            honours_node_affinity=each.node_affinity_policy == "Honor",
            honours_taints=each.node_taints_policy == "Honor",
        )


def selector_of(selector: LabelSelector | None) -> tuple[Requirement, ...]:
    if selector is None:
        return _NOTHING
    equal = (Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items()))
    return (*equal, *requirements_of(selector.match_expressions))


def _by_own_labels(keys: Iterable[str], operator: str, labels: Mapping[str, str]) -> Iterator[Requirement]:
    """Yield what `matchLabelKeys` or `mismatchLabelKeys` add to a selector."""
    return (Requirement(key, operator, (labels[key],)) for key in keys if key in labels)

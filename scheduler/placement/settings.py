"""The scheduler's settings, which a cluster's owner gives in a file or in the chart's values."""

from typing import Annotated, Self

from pydantic import Field

from rlsched.common.errors import InputError
from rlsched.common.files.disk import StrPath, as_path, read_bytes
from rlsched.common.files.parsing import parse_values
from rlsched.common.files.schema import ClosedSchema, Name

_Rate = Annotated[float, Field(ge=1e-6, le=1e6, strict=True)]
_Share = Annotated[float, Field(ge=0, le=1, strict=True)]
_Seconds = Annotated[float, Field(ge=1, le=1e7, strict=True)]
_Speed = Annotated[float, Field(gt=0, le=1, strict=True)]
_Gain = Annotated[float, Field(ge=-1, le=1, strict=True)]
_Moves = Annotated[float, Field(ge=0, le=3600, strict=True)]
_Nodes = Annotated[int, Field(ge=0, le=100_000, strict=True)]


class LinkRates(ClosedSchema):
    """LinkRates give the network's speeds, in gigabits a second each way.

    All traffic that leaves a node, a rack or a zone shares one link.
    """

    within_node: _Rate = 80.0
    within_rack: _Rate = 25.0
    within_zone: _Rate = 10.0
    between_zones: _Rate = 2.0


class Settings(ClosedSchema):
    """Settings tune placement and waiting. The manual's reference shows their descriptions."""

    link_gbps: LinkRates = Field(
        LinkRates(), description="The network's speeds, in gigabits a second each way."
    )
    gpu_speeds: dict[str, _Speed] = Field(
        default_factory=dict,
        description="Speeds of GPU models, such as `{a100: 1, t4: 0.3}`. They overrule what is seen.",
    )
    least_gain: _Gain = Field(
        0.2, description="What a pod must add to a node's yield, or else wait for jobs there to end."
    )
    floor_cap: _Share = Field(1.0, description="Higher floors are lowered to this.")
    floor_cap_by_namespace: dict[Name, _Share] = Field(
        default_factory=dict, description="The same, for single namespaces."
    )
    hold_s: _Seconds = Field(30.0, description="How long room is held for a pod that is yet to be bound.")
    gang_timeout_s: _Seconds = Field(120.0, description="When a partly bound gang is evicted or reported.")
    reserve_after_s: _Seconds = Field(600.0, description="When nodes are emptied for a pod that waits.")
    load_expiry_s: _Seconds = Field(180.0, description="When an agent's report of its node expires.")
    profile_expiry_s: _Seconds = Field(
        14 * 86400.0, description="When an unused automatic profile is deleted."
    )
    slow_after_s: _Seconds = Field(120.0, description="When a pod below its floor closes its node to others.")
    moves_per_hour: _Moves = Field(60.0, description="The most slow pods to move, or 0 for none.")
    scale_up_to_nodes: _Nodes = Field(
        0, description="An autoscaler is asked for nodes until the cluster has this many."
    )
    scale_up_after_s: _Seconds = Field(60.0, description="How long a pod waits before that.")
    scale_up_namespace: Name = Field(
        "rlsched-scale-up", description="Where the placeholders for autoscalers go. The chart makes it."
    )

    @classmethod
    def read(cls, path: StrPath | None) -> Self:
        """Read a YAML or JSON file of settings. With no path, return the defaults."""
        if path is None:
            return cls()
        values = parse_values(read_bytes(as_path(path)), str(path))
        if len(values) > 1:
            raise InputError(f"{path}: holds {len(values)} documents, where settings are one")
        return cls.parse(values[0] if values else {}, str(path))

    def highest_floor(self, namespace: str) -> float:
        """Return the cap on the floors of a namespace's pods."""
        return self.floor_cap_by_namespace.get(namespace, self.floor_cap)

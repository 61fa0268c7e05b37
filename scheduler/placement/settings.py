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


class LinkRates(ClosedSchema):
    """LinkRates give the network's speeds, in gigabits a second each way.

    All traffic that leaves a node, a rack or a zone shares one link.
    """

    within_node: _Rate = 80.0
    within_rack: _Rate = 25.0
    within_zone: _Rate = 10.0
    between_zones: _Rate = 2.0


class Settings(ClosedSchema):
    """Settings tune placement and waiting. `docs/placement.md` says what each one does."""

    link_gbps: LinkRates = LinkRates()
    gpu_speeds: dict[str, Annotated[float, Field(gt=0, le=1, strict=True)]] = Field(default_factory=dict)
    least_gain: Annotated[float, Field(ge=-1, le=1, strict=True)] = 0.2
    floor_cap: _Share = 1.0
    floor_cap_by_namespace: dict[Name, _Share] = Field(default_factory=dict)
    hold_s: _Seconds = 30.0
    gang_timeout_s: _Seconds = 120.0
    reserve_after_s: _Seconds = 600.0
    load_expiry_s: _Seconds = 180.0
    profile_expiry_s: _Seconds = 14 * 86400.0
    slow_after_s: _Seconds = 120.0
    moves_per_hour: Annotated[float, Field(ge=0, le=3600, strict=True)] = 60.0
    scale_up_to_nodes: Annotated[int, Field(ge=0, le=100_000, strict=True)] = 0
    scale_up_after_s: _Seconds = 60.0
    scale_up_namespace: Name = "rlsched-scale-up"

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

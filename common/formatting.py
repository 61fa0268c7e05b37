"""Format numbers, sizes and times for storage and display."""

import time
from itertools import pairwise

_SECONDS_IN = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def rounded(value: float, digits: int = 4) -> float:
    """Round a number to this many significant digits."""
    return float(f"{value:.{digits}g}")


def timestamp(at_s: float | None = None) -> str:
    """Format a time, by default now, as Kubernetes does. Such texts sort in order of time."""
    if at_s is None:
        at_s = time.time()
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at_s))


def show_bytes(size_bytes: float) -> str:
    """Format a size in MiB, or in GiB if it is at least one."""
    return f"{size_bytes / 2**30:,.1f} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:,.0f} MiB"


def show_rate(rate: float | None) -> str:
    """Format a rate as a whole number, or below 100 with three significant digits."""
    if rate is None:
        return "unknown"
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def show_duration(seconds: float) -> str:
    """Format a duration in its two largest units, such as `3 h 20 min`, or in seconds if under a minute."""
    for unit, smaller_unit in pairwise(_SECONDS_IN):
        if seconds >= _SECONDS_IN[unit]:
            in_smaller_units = round(seconds / _SECONDS_IN[smaller_unit])
            whole, rest = divmod(in_smaller_units, _SECONDS_IN[unit] // _SECONDS_IN[smaller_unit])
            return f"{whole:,} {unit} {rest} {smaller_unit}"
    return f"{seconds:.1f} s"

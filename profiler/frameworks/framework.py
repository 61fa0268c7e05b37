"""These types describe an RL framework to the code that reads logs and configurations."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rlsched.common.api.job_profile import Training

from .config import Config


def clock_seconds(clock: str) -> float:
    """Parse a time such as `12.5`, `03:07` or `1:03:07`."""
    return sum(float(part) * 60.0**power for power, part in enumerate(reversed(clock.split(":"))))


@dataclass(frozen=True)
class OutputPatterns:
    """These patterns find figures in what a framework prints. The first group of each is the figure."""

    steps: re.Pattern[str]
    marker: re.Pattern[str] | None = None  # shows the framework, if other programs print such steps too
    reward: re.Pattern[str] | None = None
    learning: re.Pattern[str] | None = None  # matches once updates have begun; it needs no group
    elapsed: re.Pattern[str] | None = None  # on the line of the steps, or shortly before it
    step_time: re.Pattern[str] | None = None  # the seconds between two reports, where those can be minutes
    to_seconds: Callable[[str], float] = clock_seconds  # parses what `elapsed` captures
    # Set this if the output may mix several trials, or print a stop condition just as it prints the count.
    # Any log file is then preferred.
    is_last_resort: bool = False


@dataclass(frozen=True)
class LogKeys:
    """These keys name figures in a framework's CSV, JSON lines and TensorBoard files.

    Where several are listed, the first that a record has is read.
    """

    steps: tuple[str, ...] = ()
    seconds: tuple[str, ...] = ()
    reward: tuple[str, ...] = ()
    step_tags: tuple[str, ...] = ()  # TensorBoard scalars whose horizontal axis is the step count
    tag_prefix: str = ""  # what TensorBoard's tags have in front of these keys


@dataclass(frozen=True)
class Framework:
    """A Framework says how to read one framework's progress and settings. Only the name is required."""

    name: str
    output: OutputPatterns | None = None
    log_keys: LogKeys = field(default_factory=LogKeys)
    rewards_are_episodes: bool = False  # whether each reward is one episode's, and not a mean of recent ones
    # These keys, if printed or logged, show which algorithm runs. The most reliable comes first.
    algorithm_by_key: Mapping[str, str] = field(default_factory=dict)

    log_folders: tuple[str, ...] = ()  # the subfolders of a run's folder that hold logs too
    config_file: str | None = None  # a glob for the saved configuration, within a run's folder
    # This yields each job in a configuration, and nothing if the configuration is another framework's.
    read_config: Callable[[Config], Iterable[Training]] = lambda _: ()
    # This returns the settings that a command line gives, if it starts this framework.
    read_command: Callable[[Sequence[str]], Training | None] = lambda _: None

"""Read verl's progress. Its step is one update of the language model, and may take minutes."""

import re

from .framework import Framework, LogKeys, OutputPatterns

_VALUE = r":(?:np\.\w+\()?(-?\d[\d.e+-]*)"

FRAMEWORK = Framework(
    "verl",
    output=OutputPatterns(
        steps=re.compile(r"(?<![\w/])(?<! - )step:(\d+) - [\w@.-]{1,80}/[\w@/.-]+:"),
        reward=re.compile(rf" critic/rewards/mean{_VALUE}"),
        step_time=re.compile(rf" timing_s/step{_VALUE}"),
    ),
    log_keys=LogKeys(
        steps=("data/training/global_step",),
        reward=("data/critic/rewards/mean", "critic/rewards/mean"),
        step_tags=("training/global_step",),
    ),
)

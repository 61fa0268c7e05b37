"""The finding about Keras calls that spend longer getting ready than working."""

import re
from collections import defaultdict

from .examination import Examination
from .finding import Finding
from .stacks import Stack

_LOOPS = ("predict", "fit", "evaluate")  # each builds a data pipeline and callbacks, for however few rows
_SET_UP = re.compile(
    r"data_adapter|epoch_iterator|callbacks|progbar|generic_utils|/data/ops/|/utils/data/|state_sync|_state$"
    r"|_purge_model_variables|^reset_metrics|^get_metrics_result|^make_\w+_function|^_symbolic_build"
)
# A stack that changes while it is read is lost, so samples overstate waits. This much counts in the gain.
_SURELY = 0.7
_ONE_BATCH_BAR = re.compile(r"\b1/1\b.*\d+[mu]?s/step")
_REMEDY = (
    "Call the model itself, as in `model(x, training=False)`, or `predict_on_batch`, and train with"
    " `train_on_batch`. Stepping several environments together makes fewer calls still."
)


def per_call_overhead(seen: Examination) -> Finding | None:
    if not seen.stacks:
        if sum(bool(_ONE_BATCH_BAR.search(line)) for line in seen.last_lines) < 3:
            return None
        evidence = (
            "It keeps printing Keras's progress bar for one batch, as `predict` and `fit` do at each call."
        )
        return Finding("per-call-overhead", evidence, _REMEDY)
    shares: defaultdict[tuple[str, str], float] = defaultdict(float)
    set_up = 0.0
    for stack, share in seen.stacks.shares(seen.steady).items():
        at = next((i for i, f in enumerate(stack) if f.function in _LOOPS and "keras" in f.file), None)
        if at is not None:
            caller = next((f", called from {f}" for f in reversed(stack[:at]) if f.is_the_users), "")
            shares[stack[at].function, caller] += share
            set_up += share * _is_set_up(stack[at + 1 :])
    if set_up < max(0.2, 0.3 * sum(shares.values())):
        return None
    ranked = sorted(shares.items(), key=lambda item: -item[1])[:4]
    calls = "; ".join(f"{share:.0%} in `{call}`{caller}" for (call, caller), share in ranked if share > 0.03)
    evidence = (
        f"Its stack samples are {calls}. Of all samples, {set_up:.0%} are in what these calls set up anew"
        " each time: data adapters, iterators, callbacks and state."
    )
    return Finding("per-call-overhead", evidence, _REMEDY, 1 / (1 - _SURELY * set_up))


def _is_set_up(inner: Stack) -> bool:
    """A callback for each batch is no cost of the call, except for the thread that the first one starts."""
    functions = [frame.function for frame in inner]
    if functions and "_batch_" in functions[0] and "_adjust_thread_count" not in functions:
        return False
    return not inner or any(_SET_UP.search(text) for frame in inner for text in (frame.file, frame.function))

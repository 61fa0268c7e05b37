"""Name the variables that set the sizes of thread pools."""

from rlsched.common.api.job_profile import THREAD_COUNT_VARIABLES

COUNT_VARIABLES = (*sorted(THREAD_COUNT_VARIABLES, reverse=True), "OPENBLAS_NUM_THREADS")
PASSIVE = {"OMP_WAIT_POLICY": "PASSIVE"}  # Idle threads then sleep, and do not spin.


def thread_count_variables(count: int) -> dict[str, str]:
    """Return the variables that give PyTorch and NumPy's BLAS this many threads."""
    return dict.fromkeys(COUNT_VARIABLES, str(count))

"""Work out the corrections on one type of node from its samples.

The log of each sample's error is regressed on four terms, one for each figure of a `Correction`: a constant,
which is the job's speed alone; the logs of its predicted retentions on the CPUs and on the GPU; and the
node's occupancy. Each coefficient is the sum of a part for the type of node, which all its profiles inform,
and a part for the profile. Both are drawn towards zero, so that few samples move a prediction little. The
errors are taken to follow Student's t, so that a wild sample counts for almost nothing. Last, whatever noise
could have made is dropped, so that a model which is right is left alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rlsched.common.api.correction_log import ProfileSamples
from rlsched.common.objects.fingerprint import AUTOMATIC_PREFIX

from ..arrays import Floats
from ..sharing.correction import NO_CORRECTION, Correction
from .table import ProfileCorrection, ProfileKey, TypeCorrections

_SPEED, _CPU, _GPU, _OCCUPANCY = range(4)
# These are the standard deviations of the coefficients, in that order, before any sample is seen.
_TYPE_SPREAD = np.array([0.2, 0.12, 0.4, 0.3])
_PROFILE_SPREAD = np.array([0.04, 0.08, 0.3, 0.04])
# Most profiles are that close to their type, so a few of them show it. But some are far from it, and a
# profile's own samples may take it this far.
_WIDEST_PROFILE_SPREAD = np.array([0.04, 0.15, 0.3, 0.2])
_UNKNOWN_SPEED_SPREAD = 100.0  # for a profile that was not measured alone on this hardware
_DRIFT = 0.12  # the standard deviation of a machine's own speed, from one sample to the next
_SIGMAS_IN_HALF_WIDTH = 1.645
_SCATTER_INERTIA = 2  # samples
_FIRST_SCATTER = 2.0  # Until a machine has shown how steady it is, it is taken to be an unsteady one.
_DEGREES_OF_FREEDOM = 3
_BY_CHANCE = 3.0  # the chi-squared up to which an error is put down to noise
_ROUNDS = 12
_PINNED = 1e6  # a precision that holds a coefficient at zero
_EXPONENTS = (0.2, 4.0)
_MOST_OCCUPANCY_LOSS = 1.5
_LEAST_RETENTION = 1e-3
_WILDEST = 1e6  # A rate is taken to be within this factor of its profile's.
_FEWEST_FOR_SPEED = 3  # With fewer, one wild sample would decide a speed that nothing else bounds.

_USUAL_MISS = 0.42  # the mean error of an interval that covers nine in ten, in half-widths
_LARGEST_MISS = 3.0
_INTERVAL_INERTIA = 16  # samples
_INTERVAL_SCALES = (0.6, 3.0)


class _Rows(NamedTuple):
    """_Rows hold the samples of a type of node, with a row for each."""

    profile: NDArray[np.intp]
    terms: Floats
    log_error: Floats  # the rate that was seen, over the one that was predicted
    predicted: Floats
    half_width: Floats


def fit_corrections(profiles: Sequence[ProfileSamples]) -> TypeCorrections:
    """Return the corrections that these samples of one type of node call for. There must be some.

    Anyone who can run a pod can get automatic profiles, and print false steps. So their samples correct
    only mildly, and not at all a profile that a user has written and that has samples of its own.
    """
    written = [each for each in profiles if not each.profile.partition("/")[2].startswith(AUTOMATIC_PREFIX)]
    of_all = _fit(profiles)
    if len(written) == len(profiles):
        return of_all
    of_written = _fit(written) if written else TypeCorrections(NO_CORRECTION, {})
    mild = {
        key: own._replace(correction=own.correction.within_reason(of_written.default))
        for key, own in of_all.by_profile.items()
    }
    return TypeCorrections(
        of_all.default.within_reason(of_written.default), {**mild, **of_written.by_profile}
    )


def _fit(profiles: Sequence[ProfileSamples]) -> TypeCorrections:
    rows = _rows(profiles)
    knows_rate = np.array([each.is_rate_of_node_type for each in profiles])
    free = _regress(rows, knows_rate)
    alike = _Regression(free.precision, free.evidence, _spreads(_PROFILE_SPREAD, knows_rate))
    shared, own = alike.cautious(free)
    type_scale, scales = _interval_scales(rows, own)
    by_profile = {}
    for each, coefficients, scale in zip(profiles, own, scales.tolist(), strict=True):
        knows_speed = len(each.samples) >= _FEWEST_FOR_SPEED
        speed = math.exp(coefficients[_SPEED]) if knows_speed else 1.0
        by_profile[ProfileKey(each.profile, each.gpu, each.settings)] = ProfileCorrection(
            each.version,
            _as_correction(coefficients, scale, speed),
            max(1e-9, each.steps_per_s * speed) if knows_speed else None,
            each.depends_on_node_size,
        )
    return TypeCorrections(_as_correction(shared, type_scale, 1.0), by_profile)


def _rows(profiles: Sequence[ProfileSamples]) -> _Rows:
    columns = [
        (
            index,
            sample.steps_per_s / each.steps_per_s,
            sample.on_cpus,
            sample.on_gpu or 1,
            sample.occupancy,
            sample.half_width,
        )
        for index, each in enumerate(profiles)
        for sample in each.samples
    ]
    profile, speed, on_cpus, on_gpu, occupancy, half_width = np.array(columns).T
    on_cpus = np.maximum(_LEAST_RETENTION, on_cpus)
    on_gpu = np.maximum(_LEAST_RETENTION, on_gpu)
    log_error = np.log(speed.clip(1 / _WILDEST, _WILDEST) / (on_cpus * on_gpu))
    terms = np.column_stack([np.ones(len(speed)), np.log(on_cpus), np.log(on_gpu), -occupancy])
    return _Rows(profile.astype(np.intp), terms, log_error, on_cpus * on_gpu, half_width)


class _Regression:
    """A _Regression holds what each profile's weighted samples say, as a precision and an evidence."""

    def __init__(self, precision: Floats, evidence: Floats, own_spread: Floats) -> None:
        self.precision = precision
        self.evidence = evidence
        self._covariance = np.linalg.inv(precision + np.eye(4) / own_spread[:, np.newaxis] ** 2)
        # Each profile informs the type by as much as its own part cannot explain.
        self._unexplained = np.eye(4) - precision @ self._covariance
        self._told_precision = self._unexplained @ precision
        self._told_evidence = self._unexplained @ evidence
        self._type_precision = np.diag(1 / _TYPE_SPREAD**2) + self._told_precision.sum(axis=0)
        self.shared = np.linalg.solve(self._type_precision, self._told_evidence.sum(axis=0))

    def own(self, inherited: Floats) -> Floats:
        """Return each profile's coefficients, given those that it has from the type."""
        own: Floats = inherited + self._covariance @ (self.evidence - self.precision @ inherited)
        return own[..., 0]

    def cautious(self, free: Self) -> tuple[Floats, Floats]:
        """Return the type's coefficients and each profile's, without what noise or one odd job has made.

        The profile that moves the type's losses furthest is left out of what the others inherit. `free` is
        the same regression with the widest spreads, by which each profile departs from what it inherits.
        """
        precision_without = self._type_precision - self._told_precision
        without = np.linalg.solve(precision_without, self._told_evidence.sum(axis=0) - self._told_evidence)
        odd = np.argmin(((without[:, _CPU:, 0] / _TYPE_SPREAD[_CPU:]) ** 2).sum(axis=1))
        is_odd = (np.arange(len(without)) == odd)[:, np.newaxis, np.newaxis]
        own = free.own(np.where(is_odd, self.shared, without[odd]))

        type_covariance = np.linalg.inv(precision_without[[odd]])
        inherited_covariance = np.where(is_odd, np.linalg.inv(self._type_precision), type_covariance)
        passed_on = free._unexplained.transpose(0, 2, 1) @ inherited_covariance @ free._unexplained
        for_type = _beyond_chance(without[odd].T, type_covariance)[0]
        for_profiles = for_type + _beyond_chance(own - for_type, free._covariance + passed_on)
        for_profiles[:, _SPEED] = own[:, _SPEED]
        return for_type, for_profiles


def _spreads(spread: Floats, knows_rate: NDArray[np.bool_]) -> Floats:
    """Return how far each profile's coefficients may lie from the type's."""
    spreads = np.tile(spread, (len(knows_rate), 1))
    spreads[~knows_rate, _SPEED] = _UNKNOWN_SPEED_SPREAD
    return spreads


def _regress(rows: _Rows, knows_rate: NDArray[np.bool_]) -> _Regression:
    """Fit the samples by iteratively reweighted least squares."""
    variance = _DRIFT**2 + (rows.half_width / _SIGMAS_IN_HALF_WIDTH / rows.predicted) ** 2
    own_spread = _spreads(_WIDEST_PROFILE_SPREAD, knows_rate)
    columns = rows.terms[:, :, np.newaxis]
    squares = columns * rows.terms[:, np.newaxis, :]
    products = columns * rows.log_error[:, np.newaxis, np.newaxis]
    first_rows = np.flatnonzero(np.diff(rows.profile, prepend=-1))

    own = np.zeros_like(own_spread)
    for index in np.flatnonzero(~knows_rate):
        own[index, _SPEED] = np.median(rows.log_error[rows.profile == index])
    is_pinned = np.zeros_like(knows_rate)
    for round_number in range(_ROUNDS):
        residual = rows.log_error - (rows.terms * own[rows.profile]).sum(axis=1)
        weight = _weights(residual, variance, rows.profile, first_rows)
        weight = (weight / _scatter(residual, weight, len(knows_rate)))[:, np.newaxis, np.newaxis]
        precision = np.add.reduceat(weight * squares, first_rows)
        # Neighbours cannot help, so a loss to occupancy that comes out negative is held at zero from then on.
        if round_number >= _ROUNDS // 2:
            is_pinned |= own[:, _OCCUPANCY] < 0
        precision[is_pinned, _OCCUPANCY, _OCCUPANCY] += _PINNED
        regression = _Regression(precision, np.add.reduceat(weight * products, first_rows), own_spread)
        own = regression.own(regression.shared)
    return regression


def _scatter(residual: Floats, weight: Floats, profiles: int) -> float:
    """Return the samples' variance about the fit over the usual one, since some machines are steadier."""
    freedom = max(0, len(residual) - 2 * profiles)
    return float((_SCATTER_INERTIA * _FIRST_SCATTER + weight @ residual**2) / (_SCATTER_INERTIA + freedom))


def _beyond_chance(coefficients: Floats, covariance: Floats) -> Floats:
    """Shrink each row of coefficients as James and Stein do, to zero if noise could have made it."""
    losses = coefficients[:, _CPU:, np.newaxis]
    chi_squared = (losses * np.linalg.solve(covariance[:, _CPU:, _CPU:], losses)).sum(axis=1)
    shrunk: Floats = coefficients * (1 - _BY_CHANCE / np.maximum(_BY_CHANCE, chi_squared))
    return shrunk


def _weights(
    residual: Floats, variance: Floats, profile: NDArray[np.intp], first_rows: NDArray[np.intp]
) -> Floats:
    """Return each sample's weight. A profile's wildest is discounted twice, so that it needs a second."""
    discount = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + residual**2 / variance)
    in_order = np.lexsort((discount, profile))
    wildest = in_order[first_rows]
    discount[wildest] *= np.minimum(1, discount[wildest])
    return discount / variance


def _interval_scales(rows: _Rows, own: Floats) -> tuple[float, Floats]:
    """Return how much wider than the model's the intervals must be: for the type, and for each profile."""
    fitted = own[rows.profile]
    seen = np.minimum(1, rows.predicted * np.exp(rows.log_error - fitted[:, _SPEED]))
    corrected = np.minimum(1, rows.predicted * np.exp((rows.terms * fitted)[:, _CPU:].sum(axis=1)))
    has_neighbours = rows.half_width > 0.01
    miss = np.minimum(_LARGEST_MISS, np.abs(seen - corrected) / np.maximum(0.01, rows.half_width))
    totals = np.bincount(rows.profile, has_neighbours * miss / _USUAL_MISS)
    counts = np.bincount(rows.profile, has_neighbours)
    type_scale = float((_INTERVAL_INERTIA + totals.sum()) / (_INTERVAL_INERTIA + counts.sum()))
    return type_scale, (_INTERVAL_INERTIA * type_scale + totals) / (_INTERVAL_INERTIA + counts)


def _as_correction(coefficients: Floats, interval_scale: float, solo_speed: float) -> Correction:
    cpu_exponent, gpu_exponent = np.clip(1 + coefficients[[_CPU, _GPU]], *_EXPONENTS).tolist()
    return Correction(
        cpu_exponent=cpu_exponent,
        gpu_exponent=gpu_exponent,
        occupancy_loss=float(np.clip(coefficients[_OCCUPANCY], 0, _MOST_OCCUPANCY_LOSS)),
        interval_scale=float(np.clip(interval_scale, *_INTERVAL_SCALES)),
        solo_speed=solo_speed,
    )

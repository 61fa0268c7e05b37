"""Keep a grid's earlier results in its tables when the same command is given with other values."""

import shlex
from dataclasses import replace

from rlsched.common.errors import InputError

from .folder import Folder
from .grid import Point, fill_in
from .specs import Sweep, specs_of_points, with_free_names, with_keys
from .status import read_status


def with_earlier_points(sweep: Sweep, folder: Folder) -> Sweep:
    """Add the points at which this grid's command has succeeded in the folder. They will not run again."""
    example = next((spec for spec in sweep.specs if spec.params), None)
    if example is None:
        return sweep
    try:
        earlier = read_status(folder.path).jobs
    except InputError:  # No sweep has run here, or its status is damaged and is about to be replaced.
        return sweep
    argv = shlex.split(example.line)
    other_keys = {job.key for job in earlier} - {spec.key for spec in sweep.specs}
    points = []
    for job in earlier:
        if job.key in other_keys and job.params.keys() >= example.params.keys():
            params = {name: job.params[name] for name in example.params}
            points.append(Point(params, fill_in(argv, params)))
    # A key covers the whole command, so it tells this command's points from those of any other.
    candidates = with_keys(list(specs_of_points(argv, points, example.command.steps_regex)))
    finished = [spec for spec in candidates if spec.key in other_keys and folder.record_of(spec)]
    named = with_free_names(finished, {spec.pod.name for spec in sweep.specs})
    return replace(sweep, specs=[*named, *sweep.specs])

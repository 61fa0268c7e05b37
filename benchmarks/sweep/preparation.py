"""Make what some ways need before their clock starts: the rivals' measurements, and a model with no trees."""

import os
import time
from pathlib import Path

import numpy as np
import xgboost

from rlsched.common.files.documents import Json
from rlsched.predictor.model import Model, ModelPredictor
from rlsched.predictor.sharing.cpu import CpuModel
from rlsched.profiler import JobProfile, read_profiles
from tests.support.processes import ROOT, rlsched

from .mix import ENDLESS, STEPS, JobType
from .trials import TrialKey, Trials
from .ways import Rival


class Preparation:
    """A Preparation profiles each type of job once for each rival, and times that."""

    def __init__(self, folder: Path) -> None:
        self._trials = Trials(folder, "preparation")

    def profile(self, job_type: JobType, rival: Rival) -> JobProfile:
        """Return the profile of the job as this rival runs it."""
        return JobProfile.parse(self._profiling(job_type, rival)["profile"], job_type.name)

    def cost_s(self, job_type: JobType, rival: Rival) -> float:
        """Return the time that the profile took."""
        return self._profiling(job_type, rival)["took_s"]

    def prior_alone(self) -> Path:
        """Return the file of the shipped model, with trees that always answer zero."""
        shipped = ModelPredictor().cpu
        features = np.zeros((2, len(shipped.metadata.features)))
        rows = xgboost.DMatrix(features, label=[0, 0], feature_names=shipped.booster.feature_names)
        booster = xgboost.train({"base_score": 0}, rows, num_boost_round=1)
        path = self._trials.folder / "prior.ubj"
        Model(CpuModel(booster, shipped.metadata)).save(path)
        return path

    def _profiling(self, job_type: JobType, rival: Rival) -> Json:
        name = f"{job_type.name}-{rival.threads_in_code or 'own'}-threads"

        def take() -> Json:
            path = self._trials.folder / f"{name}.yaml"
            options = ["-o", path, "--duration", 10, "--steps-regex", STEPS]
            argv = job_type.argv(0, rival.threads_in_code, ENDLESS)
            began_s = time.monotonic()
            done = rlsched("profile", *options, "--", *argv, env=os.environ | dict(rival.variables), cwd=ROOT)
            assert done.returncode == 0, done.stderr
            return {"took_s": time.monotonic() - began_s, "profile": read_profiles(path)[0].to_dict()}

        return self._trials.run_once(TrialKey("profile", name, 0), take)

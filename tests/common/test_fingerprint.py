"""Pods share a fingerprint if they differ only in what leaves a job's speed alone."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsched.common.objects.pods import parse_pod
from tests.support.measured import OURS
from tests.support.objects import container, in_gang, pod


def job(command, env=None, image="rl:1", **fields):
    main = container(env=env, cpu="1") | {"image": image, "command": shlex.split(command)} | fields
    return pod("p", containers=[main], **OURS)


def fingerprint(body):
    return parse_pod(body, "test").fingerprint


@pytest.mark.parametrize(
    "template",
    [
        "python t.py --seed {}",
        "python t.py --learning-rate={}e-4 --gamma 0.9{}",
        "python t.py algo.lr=0.{} env.seed={} ent_coef=0.0{}",
        "python t.py trainer.seed={} +training.learning_rate={} --train_dir d{} --rank {}",
        "sh -c 'python t.py --exp-name run{} > out/{}.log'",
        "python t.py --wandb-api-key k{} --master-addr host{} --node_rank={}",
    ],
)
def test_seeds_learning_rates_names_and_secrets_do_not_count(template):
    assert fingerprint(job(template.replace("{}", "1"))) == fingerprint(job(template.replace("{}", "2")))


@pytest.mark.parametrize("name", ["SEED", "LR", "RANK", "MASTER_ADDR", "WANDB_NAME", "HF_TOKEN"])
def test_nor_do_they_as_variables(name):
    assert fingerprint(job("t", {name: "1"})) == fingerprint(job("t", {name: "2"}))


def test_all_that_may_change_the_speed_counts():
    bodies = [
        job("python t.py"),
        job("python u.py"),
        *(job(f"python t.py --anneal-lr {task}") for task in ("CartPole-v1", "Humanoid-v4")),
        *(pod("p", containers=[container("proxy"), container() | {"args": [name]}], **OURS) for name in "ab"),
        *(
            job(f"python t.py {flag} {value}")
            for flag in ("--unheard-of", "--lora-rank", "--train-file")
            for value in "12"
        ),
        job("python t.py", image="rl:2"),
        job("python t.py", {"OMP_NUM_THREADS": "1"}),
        job("python t.py", envFrom=[{"configMapRef": {"name": "a"}}]),
        job("python t.py", resources={"limits": {"cpu": "1"}}),
        job("python t.py", resources={"limits": {"nvidia.com/gpu": "1"}}),
        in_gang(job("python t.py"), "g", 2, "learner"),
        in_gang(job("python t.py"), "g", 2, "actor"),
    ]
    assert len(set(map(fingerprint, bodies))) == len(bodies)


def test_only_our_own_jobs_that_name_no_profile_have_one():
    assert fingerprint(pod("job", **OURS)).startswith("auto-")
    assert fingerprint(pod("named", "ppo", **OURS)) is None
    assert fingerprint(pod("notebook", schedulerName="rlsched")) is None
    assert fingerprint(pod("theirs", restartPolicy="Never")) is None


def test_it_is_the_same_in_every_version_since_stored_profiles_are_found_by_it():
    assert fingerprint(job("python t.py --seed 1", {"A": "b"})) == "auto-704c061587f8df0e"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=20), max_size=6), st.integers(0, 10**6))
def test_whatever_else_a_command_has_its_seed_does_not_count(words, seed):
    def with_seed(value):
        return fingerprint(job(shlex.join(["python", "t.py", f"--seed={value}", *words])))

    assert with_seed(seed) == with_seed(seed + 1)

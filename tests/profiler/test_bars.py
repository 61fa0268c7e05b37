"""Test reading progress bars, and rewards under names that no known framework uses."""

import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsched.common.api.job_profile import Training
from rlsched.profiler.jobs.steps import StepCounter
from rlsched.profiler.logs import discovery
from rlsched.profiler.logs.events import Events
from rlsched.profiler.logs.formats import AXIS_RANK
from rlsched.profiler.logs.rewards import MAX_CURVE_POINTS, OF_FRAMEWORK, RewardSeries, reward_rank
from rlsched.profiler.logs.runs import describe_jobs, with_results
from rlsched.profiler.logs.weights_and_biases import WeightsAndBiases

CAPTURED = Path(__file__).with_name("captured")


def bar(done, total, seconds, name="", unit="it", left=0):
    figures = f"{done}/{total} [00:{seconds:02}<00:{left:02}, 9.50{unit}/s]"
    return f"\r{name}{': ' * bool(name)}{100 * done // total:3}%|██▌   | {figures}"


def counter_after(*texts):
    counter = StepCounter(None)
    for text in texts:
        counter.feed(1, text.encode())
    return counter


@pytest.mark.parametrize(
    ("name", "steps", "reward"),
    [
        ("trl.log", 24, -53),
        ("torchrl.log", 6000, None),
        ("tianshou.log", 20_000, 154.3),
        ("skrl.log", 4000, None),
        ("rsl-rl.log", 23_040, -4.01),
        ("brax.log", 48_000, 7.517768859863281),
    ],
)
@settings(max_examples=10)
@given(size=st.integers(1, 3000))
def test_real_output_is_read_in_chunks_of_any_size(name, steps, reward, size):
    data = (CAPTURED / name).read_bytes()
    counter = StepCounter(None)
    for start in range(0, len(data), size):
        counter.feed(1, data[start : start + size])
    assert (counter.count, counter.output.reward, counter.unit_changes) == (steps, reward, 0)


def test_verls_line_in_the_format_of_its_source():
    line = "\x1b[36m(TaskRunner pid=7)\x1b[0m step:{} - critic/rewards/mean:np.float64(0.25)"
    line += " - timing_s/step:301.5\n"
    counter = counter_after(
        "Total steps: 900\nepisode:3 - step:117 - reward:3\n", line.format(1), line.format(2)
    )
    assert (counter.count, counter.output.reward, counter.output.step_s) == (2, 0.25, 301.5)


@pytest.mark.parametrize(
    ("drawing", "count"),
    [
        (" 45%|████▌     | 450/1000 [00:04<00:05, 99.1it/s, loss=3]", 450),
        ("450it [00:04, 99.1it/s]", 450),
        ("test-run-1: 450it [00:04, 99.1it/s]", 450),
        ("train: 45% 1.25k/10.0k [1:00:04<2:00:05, 12.3s/step]", 1250),
        (
            "eval cumulative reward:  82.5 (init: 9), lr policy: 0.1:  4%|▌ | 4/100 [00:04<00:05,  1.00it/s]",
            4,
        ),
        ("model.safetensors:  45%|████▌ | 45.0M/100M [00:04<00:05, 11.2MB/s]", None),
        ("Map: 100%|██████| 64/64 [00:01<00:00, 43.92 examples/s]", None),
        ("Loading checkpoint shards:  50%|███  | 1/2 [00:09<00:09,  9.1s/it]", None),
        ("Evaluating:  50%|███  | 1/2 [00:09<00:09,  9.1s/it]", None),
        ("  0%|          | 0/24 [00:00<?, ?it/s]", None),
    ],
)
def test_a_bar_counts_before_its_line_has_ended_unless_it_is_not_the_trainings(drawing, count):
    assert counter_after(f"\r{drawing}").count == count


@given(st.integers(1, 6), st.integers(2, 9), st.booleans())
def test_a_bar_for_each_epoch_adds_up_whatever_is_drawn_around_it(epochs, steps, has_outer_bar):
    counter = StepCounter(None)
    for epoch in range(epochs):
        texts = [bar(epoch, epochs, epoch * steps, "Epochs", left=9)] * has_outer_bar
        texts += [bar(step, steps, step, f"Epoch #{epoch}") for step in range(steps + 1)]
        texts += [bar(step, 50, 0) for step in (0, 25, 50)]  # an evaluation
        for text in texts:
            counter.feed(1, text.encode())
    assert (counter.count, counter.unit_changes, counter.output.total_steps) == (epochs * steps, 0, None)


def test_bars_that_are_drawn_in_turn_or_look_alike_are_kept_apart():
    in_turn = (bar(n * total // 10, total, n, f"agent {total}") for n in range(11) for total in (100, 50))
    assert counter_after(*in_turn).count == 100
    nested = []
    for epoch in range(10):
        nested += [bar(epoch, 10, 2 * epoch), *(bar(n, 10, n // 5) for n in range(11))]
    assert counter_after(*nested, bar(10, 10, 20)).count == 100


def test_a_bar_goes_on_past_its_total_and_under_a_changing_name():
    texts = [
        bar(0, 100, 0),
        bar(40, 100, 1, "loss: nan"),
        bar(80, 100, 2, "loss: 3"),
        "\r120it [00:03, 9.5it/s]",
    ]
    assert counter_after(*texts).count == 120


def test_the_training_bar_takes_over_from_one_that_prepared_and_the_steps_never_fall():
    counter = counter_after(bar(0, 900, 0), bar(900, 900, 3), "\n", bar(0, 20, 0), bar(1, 20, 1, left=19))
    assert counter.feed(1, bar(2, 20, 2, left=18).encode()) == 901
    assert (counter.count, counter.unit_changes, counter.output.total_steps) == (2, 1, 20)


def test_a_frameworks_count_takes_over_from_a_bar_and_a_users_regex_is_never_overruled():
    table = "\n|    total_timesteps | {} |\n"
    assert counter_after(bar(1, 9, 1), table.format(2048), bar(2, 9, 2), table.format(4096)).count == 4096
    counter = StepCounter(r"steps=(\d+)")
    assert counter.feed(1, bar(1, 9, 1).encode()) is None


def test_a_log_file_takes_over_only_from_a_bar_that_ended_long_ago(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    counter = counter_after(bar(0, 9, 0), bar(9, 9, 1))
    counter.advance(500, AXIS_RANK)
    assert counter.count == 9
    now[0] = 60.0
    counter.advance(700, AXIS_RANK)
    assert counter.count == 700


@pytest.mark.parametrize(
    ("text", "reward"),
    [
        ("Episode 3 | avg reward: -1.5e2 | loss 3\n", -150),
        ("episode 3 reward 12.5\n", 12.5),
        ("{'reward': '0.5', 'reward_std': '9', 'rewards/length/mean': '7'}\n", 0.5),
        ("reward: 1\nep_return=4\nep_return=5\n", 5),
        ("rew=1\nrew=2\ntest_reward: 8 ± 1, best_reward: 9\ntest_reward: 7 ± 1, best_reward: 9\nrew=3\n", 7),
        (
            "reward_threshold: 195\nreward_scale=0.1\nnormalize_reward: 1\nn_step_return: 3\n    return 0\n",
            None,
        ),
        ("reward: nan\n", None),
        ("[09:10:54] step 400/400 | return 5.5 | success 100%\n", 5.5),
        ("step 3 return -2\n    if x == 1: return 7\n", -2),
        ("step 1 mean_reward 2\nstep 2 eval_return 10\n" * 2, 10),
        ("mean_reward=1\nmean_reward=2\nFINAL eval score: 9\n", 9),
        ("eval_score: 9\nmean_reward=1\nmean_reward=2\n", 2),
        ("ep 12000 | eps 0.05 | avg return (last 100)     5.25 | 10.8s\n", 5.25),
        ("ep  20  reward    -7.5  loss   3\n", -7.5),
        ("avg_ret=-13.9\n", -13.9),
        ("ret=0 retry=3 secret=4 interpret: 5\n", None),
        ("avg reward (last 20 eps): -13.9\n", -13.9),
        ("mean reward over the last 20 episodes: -13.9\n", -13.9),
        ("reward (max): 5\nreward over budget: 2\n", None),
        ("Episode: 1 Reward: 500 Avg Reward: 1,036.5\n", 1036.5),
        ("cost_return: 4 ep_return: 120\n", 120),
        ("score 9.0 average score 7.0\n", 7),
        ("return=10\nreturn=20\n" * 19 + "return=10\nreturn=500\n", 135),
        ("reward=5\nreward=nan\nreward=6\nreward=nan\n", 6),
        ("reward=500\n" + "reward=nan\n" * 3, None),
    ],
)
def test_a_printed_reward_is_told_from_settings_and_other_figures(text, reward):
    assert counter_after(text).output.reward == reward


def test_one_final_evaluation_keeps_the_curve_of_the_training():
    rewards = counter_after("reward=1\n", "reward=2\n", "eval_reward=9\n").output.rewards
    assert (rewards.reward, [point.reward for point in rewards.curve]) == (9, [1, 2])


def test_of_several_names_an_evaluations_mean_comes_first_and_parts_of_a_reward_never():
    names = ["eval/reward", "Reward / Total reward (mean)", "train/reward"]
    assert reward_rank(names[0]) < reward_rank(names[1]) < reward_rank(names[2])
    others = [
        "Reward / Total reward (max)",
        "Reward / Instantaneous reward (mean)",
        "losses/reward_loss",
        "lr",
    ]
    assert not any(map(reward_rank, others))


@given(st.integers(1, 3000))
def test_a_curve_keeps_both_its_ends_and_no_wide_gap(count):
    series = RewardSeries(OF_FRAMEWORK)
    for step in range(1, count + 1):
        series.add(2 * step, replaces_earlier=True)
        series.mark(step)
    curve = series.curve
    assert (curve[0], curve[-1]) == ((1, 2), (count, 2 * count))
    assert min(count, MAX_CURVE_POINTS // 2) <= len(curve) <= MAX_CURVE_POINTS
    assert all(b.steps - a.steps <= 1 + count / 20 for a, b in pairwise(curve))


@pytest.mark.parametrize(("kind", "name"), [(Events, "skrl.tfevents"), (WeightsAndBiases, "run.wandb")])
@settings(max_examples=8)
@given(size=st.integers(5, 40_000), place=st.integers(0, 69_000), byte=st.integers(0, 255))
def test_a_binary_log_reads_the_same_in_any_chunks_and_survives_a_changed_byte(kind, name, size, place, byte):
    data = (CAPTURED / name).read_bytes()
    whole = list(kind().feed(data))
    assert len(whole) > 100
    log = kind()
    assert [
        point for start in range(0, len(data), size) for point in log.feed(data[start : start + size])
    ] == whole
    intact = list(kind().feed(data[:place]))
    assert list(kind().feed(data[:place] + bytes([byte]) + data[place + 1 :]))[: len(intact)] == intact


@pytest.mark.parametrize(
    ("name", "framework", "steps", "reward"),
    [
        ("skrl.tfevents", "unknown", 4000, 49),
        ("run.wandb", "unknown", 25_633, 99.778),
        ("trl.log", "tqdm", 24, -53),
    ],
)
def test_a_finished_run_is_described_from_them(name, framework, steps, reward):
    (job,) = describe_jobs(CAPTURED / name)
    assert (job.training.framework, job.training.steps, job.training.reward) == (framework, steps, reward)
    assert min(job.rates) > 0


def test_a_bars_total_replaces_one_that_the_settings_give_in_another_unit():
    log = counter_after(bar(1, 40, 1), bar(2, 40, 2), bar(3, 40, 3)).output
    configured = Training(framework="sb3", total_steps=10**6)
    assert with_results(configured, log, 3, None).total_steps == 40


@pytest.mark.parametrize("folder", ["/usr/share", "/dev/shm"])
def test_event_files_are_looked_for_where_a_job_works_even_inside_a_system_folder(folder, monkeypatch):
    searched = []
    monkeypatch.setattr(discovery, "_event_files_below", lambda root: searched.append(root.resolve()) or ())
    finder = discovery.EventFileFinder(0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=folder) as job:
        finder.note([job.pid])
        assert list(finder.find()) == []
    assert searched == [Path(folder)]


@pytest.mark.parametrize(
    ("first", "figures", "second", "seconds", "steps"),
    [
        ("Training", "", "", 30, 10),
        ("", ", loss=0.5", "", 30, 10),
        ("", "", "", 30, 500),
        ("Training", "", "Epoch 1", 30, 500),
        ("BC epoch", "", "", 55, 500),
    ],
)
def test_a_longer_bar_after_the_training_is_taken_for_its_evaluation(first, figures, second, seconds, steps):
    earlier = [bar(done, 10, done, first).replace("/s]", f"/s{figures}]") for done in (0, 5, 10)]
    later = [bar(100 * fifth, 500, seconds * fifth // 5, second) for fifth in (0, 1, 5)]
    assert counter_after(*earlier, "\n", *later).count == steps

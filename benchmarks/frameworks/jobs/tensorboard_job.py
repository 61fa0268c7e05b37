"""Solve CartPole by random search. Nothing is printed: it logs to TensorBoard, or to W&B if told so."""

import sys

import gymnasium
import numpy

seed = int(sys.argv[1])
if sys.argv[2:] == ["wandb"]:
    import wandb

    run = wandb.init(mode="offline", settings=wandb.Settings(silent=True))

    def log(name, value, step):
        run.log({name: value}, step=step)
else:
    from torch.utils.tensorboard import SummaryWriter

    log = SummaryWriter().add_scalar

random = numpy.random.default_rng(seed)
env = gymnasium.make("CartPole-v1")
best_weights = numpy.zeros(4)
best_return = 0.0
steps = 0
while steps < 200_000:
    weights = best_weights + random.normal(size=4) / 4
    observation, _ = env.reset(seed=seed + steps)
    episode_return = 0.0
    is_over = False
    while not is_over:
        observation, reward, *endings, _ = env.step(int(observation @ weights > 0))
        episode_return += reward
        steps += 1
        is_over = any(endings)
    if episode_return > best_return:
        best_weights = weights
        best_return = episode_return
    log("search/best_return", best_return, steps)
    log("search/ep_return", episode_return, steps)

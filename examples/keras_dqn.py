"""DQN on MountainCar in Keras, as tutorials write it, or with `--mended` as `rlsched doctor` advises."""

import argparse
import os
import random
from collections import deque
from itertools import count

os.environ.setdefault("KERAS_BACKEND", "jax")
import gymnasium as gym
import keras
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mended", action="store_true")
mended = parser.parse_args().mended

keras.utils.set_random_seed(0)
env = gym.make("MountainCar-v0")
layers = [keras.layers.Dense(64, activation="relu") for _ in range(2)]
model = keras.Sequential([keras.Input((2,)), *layers, keras.layers.Dense(3)])
model.compile(keras.optimizers.Adam(1e-3), "mse")


def q_values(observations):
    if mended:
        return np.array(model.predict_on_batch(observations))
    return np.array(model.predict(observations, verbose=0))


def learn(observations, targets):
    if mended:
        model.train_on_batch(observations, targets)
    else:
        model.fit(observations, targets, epochs=1, verbose=0)


replay = deque(maxlen=20_000)
observation, _ = env.reset(seed=0)
for step in count(1):
    greedy = int(q_values(observation[None]).argmax())
    action = random.randrange(3) if random.random() < max(0.05, 0.999**step) else greedy
    following, reward, arrived, cut, _ = env.step(action)
    replay.append((observation, action, reward, following, arrived))
    observation = env.reset()[0] if arrived or cut else following
    if len(replay) >= 32:
        before, actions, rewards, after, ends = map(np.array, zip(*random.sample(replay, 32), strict=True))
        targets = q_values(before)
        targets[np.arange(32), actions] = rewards + 0.99 * q_values(after).max(axis=1) * ~ends
        learn(before, targets)
        print(f"step={step}")

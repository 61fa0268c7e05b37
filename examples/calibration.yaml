# For `rlsched calibrate`, which runs each command on this machine. List the kinds of job that you run.
apiVersion: v1
kind: Pod
metadata: {name: a2c}
spec:
  containers:
  - name: train
    image: my-rl-image
    command: [python, examples/train.py, A2C, CartPole-v1, --threads, "1"]
---
apiVersion: v1
kind: Pod
metadata: {name: a2c-two-threads}
spec:
  containers:
  - name: train
    image: my-rl-image
    command: [python, examples/train.py, A2C, Acrobot-v1, --threads, "2"]
---
apiVersion: v1
kind: Pod
metadata: {name: dqn}
spec:
  containers:
  - name: train
    image: my-rl-image
    command: [python, examples/train.py, DQN, CartPole-v1, --threads, "1"]
---
apiVersion: v1
kind: Pod
metadata: {name: dqn-remote}
spec:
  containers:
  - name: train
    image: my-rl-image
    command: [python, examples/train.py, DQN, CartPole-v1, --threads, "1", --remote]

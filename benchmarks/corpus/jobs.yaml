# The jobs of the shipped corpus. Paths are relative to the repository's root, where `make corpus` runs.
# "2t" jobs use two PyTorch threads, which spin unless the job is "passive"; "simulator" jobs sleep in each step.
# `calibrate` runs the commands on this machine, and ignores the image.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-cartpole}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, A2C, CartPole-v1]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-acrobot-subprocess}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, A2C, Acrobot-v1, --envs, "4", --subprocess]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-mountaincar-simulator}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, A2C, MountainCar-v0, --wait-ms, "1"]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-pong}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, A2C, PongNoFrameskip-v4, --envs, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-breakout-2t}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, A2C, BreakoutNoFrameskip-v4, --envs, "2", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-acrobot}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Acrobot-v1, --rollout, "128"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-hopper-2t}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Hopper-v5, --rollout, "128", --width, "256", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-halfcheetah-subprocess}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, PPO, HalfCheetah-v5, --rollout, "64", --envs, "2", --subprocess]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-mountaincar-simulator}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, PPO, MountainCar-v0, --rollout, "64", --wait-ms, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-pendulum-simulator-subprocess}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Pendulum-v1, --rollout, "16", --envs, "4", --subprocess, --wait-ms, "8"]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-mountaincar}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, DQN, MountainCar-v0]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-acrobot-simulator}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, DQN, Acrobot-v1, --wait-ms, "10"]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-pong-2t-passive}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, DQN, PongNoFrameskip-v4, --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-acrobot-2t}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, DQN, Acrobot-v1, --width, "256", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-swimmer}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Swimmer-v5]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-hopper-2t}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Hopper-v5, --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-walker-2t-passive}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Walker2d-v5, --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-reacher-simulator}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Reacher-v5, --wait-ms, "30"]
- apiVersion: v1
  kind: Pod
  metadata: {name: td3-halfcheetah}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, TD3, HalfCheetah-v5]
- apiVersion: v1
  kind: Pod
  metadata: {name: td3-ant-2t}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, TD3, Ant-v5, --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ddpg-pusher-simulator-2t}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, DDPG, Pusher-v5, --wait-ms, "25", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ddpg-pendulum-2t-passive}
  spec:
    containers:
    - name: train
      image: sb3
      command: [python, benchmarks/corpus/sb3_job.py, DDPG, Pendulum-v1, --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]

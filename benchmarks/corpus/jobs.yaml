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
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, CartPole-v1]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-acrobot-subprocess}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, Acrobot-v1, --envs, "4", --subprocess]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-mountaincar-simulator}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, MountainCar-v0, --wait-ms, "1"]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-pong}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, PongNoFrameskip-v4, --envs, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-breakout-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, BreakoutNoFrameskip-v4, --envs, "2", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-acrobot}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Acrobot-v1, --rollout, "128"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-hopper-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Hopper-v5, --rollout, "128", --width, "256", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-halfcheetah-subprocess}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, HalfCheetah-v5, --rollout, "64", --envs, "2", --subprocess]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-mountaincar-simulator}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, MountainCar-v0, --rollout, "64", --wait-ms, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-pendulum-simulator-subprocess}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Pendulum-v1, --rollout, "16", --envs, "4", --subprocess, --wait-ms, "8"]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-mountaincar}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DQN, MountainCar-v0]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-acrobot-simulator}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DQN, Acrobot-v1, --wait-ms, "10"]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-pong-2t-passive}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DQN, PongNoFrameskip-v4, --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-acrobot-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DQN, Acrobot-v1, --width, "256", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-swimmer}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Swimmer-v5]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-hopper-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Hopper-v5, --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-walker-2t-passive}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Walker2d-v5, --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-reacher-simulator}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Reacher-v5, --wait-ms, "30"]
- apiVersion: v1
  kind: Pod
  metadata: {name: td3-halfcheetah}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, TD3, HalfCheetah-v5]
- apiVersion: v1
  kind: Pod
  metadata: {name: td3-ant-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, TD3, Ant-v5, --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ddpg-pusher-simulator-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DDPG, Pusher-v5, --wait-ms, "25", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ddpg-pendulum-2t-passive}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DDPG, Pendulum-v1, --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-breakout-subprocess}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, BreakoutNoFrameskip-v4, --envs, "2", --subprocess, --rollout, "8", --batch, "16", --updates, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-cartpole-2t-passive}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, CartPole-v1, --rollout, "64", --width, "256", --updates, "4", --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-ant-subprocess-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Ant-v5, --envs, "2", --subprocess, --rollout, "32", --width, "256", --updates, "4", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ppo-swimmer-simulator-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, PPO, Swimmer-v5, --rollout, "16", --batch, "16", --width, "256", --updates, "2", --wait-ms, "6", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-cartpole-subprocess-8}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, CartPole-v1, --envs, "8", --subprocess]
- apiVersion: v1
  kind: Pod
  metadata: {name: a2c-walker-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, A2C, Walker2d-v5, --envs, "4", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: dqn-seaquest}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DQN, SeaquestNoFrameskip-v4]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-humanoid-4t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Humanoid-v5, --threads, "4"]
- apiVersion: v1
  kind: Pod
  metadata: {name: td3-reacher-simulator-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, TD3, Reacher-v5, --wait-ms, "10", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: ddpg-hopper}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, DDPG, Hopper-v5, --width, "128", --batch, "64"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-ppo-cartpole}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, PPO, CartPole-v1, --rollout, "64"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-ppo-hopper-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, PPO, Hopper-v5, --rollout, "64", --width, "256", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-ppo-acrobot-runners}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, PPO, Acrobot-v1, --runners, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-ppo-pendulum-simulator}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, PPO, Pendulum-v1, --rollout, "16", --batch, "16", --wait-ms, "5"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-impala-cartpole-runners}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, IMPALA, CartPole-v1, --runners, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-appo-acrobot-runner}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, APPO, Acrobot-v1, --runners, "1"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-dqn-mountaincar}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, DQN, MountainCar-v0, --rollout, "4", --batch, "32"]
- apiVersion: v1
  kind: Pod
  metadata: {name: rllib-sac-halfcheetah-2t-passive}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/rllib_job.py, SAC, HalfCheetah-v5, --rollout, "1", --width, "256", --batch, "128", --threads, "2"]
      env: [{name: OMP_WAIT_POLICY, value: PASSIVE}]
- apiVersion: v1
  kind: Pod
  metadata: {name: actors-async-cartpole}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/actor_learner_job.py, async, CartPole-v1, --envs, "3"]
- apiVersion: v1
  kind: Pod
  metadata: {name: actors-async-pong}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/actor_learner_job.py, async, PongNoFrameskip-v4, --envs, "1", --width, "256", --rollout, "16"]
- apiVersion: v1
  kind: Pod
  metadata: {name: actors-async-acrobot-simulator}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/actor_learner_job.py, async, Acrobot-v1, --envs, "4", --wait-ms, "4", --rollout, "8"]
- apiVersion: v1
  kind: Pod
  metadata: {name: actors-sync-mountaincar}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/actor_learner_job.py, sync, MountainCar-v0, --envs, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: actors-sync-breakout-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/actor_learner_job.py, sync, BreakoutNoFrameskip-v4, --envs, "2", --width, "256", --rollout, "16", --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: es-halfcheetah-workers}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/search_job.py, ES, HalfCheetah-v5, --envs, "4"]
- apiVersion: v1
  kind: Pod
  metadata: {name: es-swimmer}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/search_job.py, ES, Swimmer-v5]
- apiVersion: v1
  kind: Pod
  metadata: {name: cem-reacher-simulator-workers}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/search_job.py, CEM, Reacher-v5, --envs, "2", --wait-ms, "0.2", --rollout, "25"]
- apiVersion: v1
  kind: Pod
  metadata: {name: keras-dqn-cartpole}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/keras_job.py, DQN, CartPole-v1]
- apiVersion: v1
  kind: Pod
  metadata: {name: keras-dqn-acrobot-wide}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/keras_job.py, DQN, Acrobot-v1, --width, "512", --batch, "256"]
- apiVersion: v1
  kind: Pod
  metadata: {name: other-compress}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/neighbour_job.py, compress]
- apiVersion: v1
  kind: Pod
  metadata: {name: other-query}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/neighbour_job.py, query]
- apiVersion: v1
  kind: Pod
  metadata: {name: other-serve}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/neighbour_job.py, serve]
- apiVersion: v1
  kind: Pod
  metadata: {name: other-solve}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/neighbour_job.py, solve]
- apiVersion: v1
  kind: Pod
  metadata: {name: other-stream}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/neighbour_job.py, stream]

#!/usr/bin/env bash
# Profile three real RL jobs, predict them together, and place them. `make demo` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."
out=build/demo
mkdir -p "$out"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

echo "1. Profile three Stable-Baselines3 jobs. None is in the model's corpus."
show rlsched profile -o $out/sac.yaml --duration 35 -- python examples/train.py SAC Pendulum-v1 --threads 2
show rlsched profile -o $out/ppo.yaml --duration 35 -- python examples/train.py PPO CartPole-v1 --threads 1
show rlsched profile -o $out/dqn-remote.yaml --duration 15 -- \
  python examples/train.py DQN CartPole-v1 --threads 1 --remote

printf '\n2. Predict SAC, with its two spinning threads, beside a busy job and beside one that mostly waits.\n'
show rlsched predict $out/sac.yaml $out/ppo.yaml --cpus 2
show rlsched predict $out/sac.yaml $out/dqn-remote.yaml --cpus 2

printf '\n3. Place a Pod, a Job and a Deployment on an example cluster.\n'
show rlsched place -f examples/jobs.yaml -f $out --cluster examples/cluster.yaml

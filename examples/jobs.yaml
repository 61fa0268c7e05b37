# The jobs that `make demo` profiles. `schedulerName` opts a pod in; the annotation names its JobProfile.
apiVersion: v1
kind: Pod
metadata:
  name: sac
  annotations: {rlsched.io/profile: sac}
spec:
  schedulerName: rlsched
  restartPolicy: Never
  containers:
  - name: train
    image: my-rl-image
    command: [python, examples/train.py, SAC, Pendulum-v1, --threads, "2"]
    resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: ppo-sweep}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {rlsched.io/profile: ppo, rlsched.io/min-retention: "0.7"}
    spec:
      schedulerName: rlsched
      restartPolicy: Never
      containers:
      - name: train
        image: my-rl-image
        command: [python, examples/train.py, PPO, CartPole-v1, --threads, "1"]
        resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dqn-remote}
spec:
  replicas: 2
  selector: {matchLabels: {app: dqn-remote}}
  template:
    metadata:
      labels: {app: dqn-remote}
      annotations: {rlsched.io/profile: dqn-remote}
    spec:
      schedulerName: rlsched
      containers:
      - name: train
        image: my-rl-image
        command: [python, examples/train.py, DQN, CartPole-v1, --threads, "1", --remote]
        resources: {requests: {cpu: 250m, memory: 1Gi}}

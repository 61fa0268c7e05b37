# Jobs that the shipped model is never trained or tuned on. Three come from another code base.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: q-learning}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/plain_job.py, q-learning]
- apiVersion: v1
  kind: Pod
  metadata: {name: evolution}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/plain_job.py, evolution]
- apiVersion: v1
  kind: Pod
  metadata: {name: reinforce}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/plain_job.py, reinforce]
- apiVersion: v1
  kind: Pod
  metadata:
    name: a2c-pendulum-remote
    annotations: {rlsched.io/steps-regex: 'total_timesteps +\| (\d+)'}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, examples/train.py, A2C, Pendulum-v1, --threads, "1", --remote]
- apiVersion: v1
  kind: Pod
  metadata: {name: sac-pendulum-2t}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, SAC, Pendulum-v1, --threads, "2"]
- apiVersion: v1
  kind: Pod
  metadata: {name: td3-inverted-pendulum}
  spec:
    containers:
    - name: train
      image: rl
      command: [python, benchmarks/corpus/sb3_job.py, TD3, InvertedPendulum-v5, --width, "64"]

# `schedulerName` opts a pod in, and the annotation names its JobProfile.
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
    command: [python, examples/train.py, SAC, Pendulum-v1]
    resources: {requests: {cpu: 500m, memory: 1Gi}}

# One learner and four actors, as a gang. First make the secret that they share:
#   kubectl create secret generic chain --from-literal=secret="$(openssl rand -hex 32)"
# Its traffic counts once each role has a profile: see docs/distributed.md. To let pods on one node share memory,
# see "Pods" in docs/python.md.
apiVersion: v1
kind: Service
metadata: {name: ppo-learner}
spec:
  clusterIP: None
  selector: {rlsched.io/gang: ppo, rlsched.io/role: learner}
  ports: [{port: 7700}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: ppo-learner}
spec:
  template:
    metadata:
      labels: {rlsched.io/gang: ppo, rlsched.io/gang-size: "5", rlsched.io/role: learner}
    spec:
      schedulerName: rlsched
      restartPolicy: OnFailure
      containers:
      - name: learner
        image: my-rl-image
        command: [python, examples/chain/ppo.py, learner, --address, "0.0.0.0:7700", --actors, "4"]
        env: [{name: RLSCHED_CHAIN_SECRET, valueFrom: {secretKeyRef: {name: chain, key: secret}}}]
        resources: {requests: {cpu: 500m, memory: 512Mi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: ppo-actor}
spec:
  parallelism: 4
  template:
    metadata:
      labels: {rlsched.io/gang: ppo, rlsched.io/gang-size: "5", rlsched.io/role: actor}
    spec:
      schedulerName: rlsched
      restartPolicy: OnFailure
      containers:
      - name: actor
        image: my-rl-image
        command: [python, examples/chain/ppo.py, actor, --address, "ppo-learner:7700"]
        env: [{name: RLSCHED_CHAIN_SECRET, valueFrom: {secretKeyRef: {name: chain, key: secret}}}]
        resources: {requests: {cpu: 500m, memory: 512Mi}}

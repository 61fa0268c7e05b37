# A head and two workers that start together. The lines with a comment are all that rlsched adds.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: pong}
spec:
  entrypoint: python train.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template:
        metadata:
          labels: {rlsched.io/gang-size: "3"}  # the head and every worker
          annotations: {rlsched.io/profile: pong-learner}  # optional
        spec:
          schedulerName: rlsched  # opts in
          containers:
          - name: ray-head
            image: my-ray-image
            resources: {requests: {cpu: "1", memory: 4Gi}}
    workerGroupSpecs:
    - groupName: runners
      replicas: 2
      rayStartParams: {}
      template:
        metadata:
          labels: {rlsched.io/gang-size: "3"}  # as above
          annotations: {rlsched.io/profile: pong-actor}  # optional
        spec:
          schedulerName: rlsched  # opts in
          containers:
          - name: ray-worker
            image: my-ray-image
            resources: {requests: {cpu: "1", memory: 2Gi}}

apiVersion: v1
kind: Pod
metadata:
  name: seed-1
spec:
  containers:
  - name: main
    command:
    - python
    - train.py
    workingDir: /runs
    env:
    - name: SEED
      value: '1'

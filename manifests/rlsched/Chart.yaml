apiVersion: v2
name: rlsched
description: A scheduler that places reinforcement-learning jobs by how fast they will run
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"

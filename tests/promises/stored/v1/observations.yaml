apiVersion: rlsched.io/v1
kind: ObservationLog
metadata:
  name: node-1
spec:
  cpus: 2.0
  cpuModel: AMD EPYC
  observations:
  - takenAt: '2026-12-28T04:00:00Z'
    durationS: 300.0
    members:
    - profile: lab/every-field
      requestCores: 1.0
      limitCores: 2.0
      threads: 1
      cpuCores: 0.9
      stepsPerS: 100.0
      predictedRetention: 0.9
    - requestCores: 1.0
      cpuCores: 0.5

# Build it from the repository's Dockerfile, and push it where your nodes can pull it.
image:
  repository: rlsched
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by with a warm cache.
replicas: 2
# For up to 5,000 nodes and 50,000 pods. A CPU limit would throttle filter calls, so there is none.
resources:
  requests: {cpu: 500m, memory: 768Mi}
  limits: {memory: 2Gi}

kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # the cluster's version
  resources:
    requests: {cpu: 200m, memory: 256Mi}

# On each node, it reads what pods really use. Its host paths need a namespace that allows privileged pods.
agent:
  enabled: true
  port: 9464  # of its metrics
  # Read GPUs through NVML. That needs the host's process ids, and NVIDIA's container runtime.
  gpus: false
  runtimeClassName: ""
  extraArgs: []  # for `rlsched agent`, such as --window=120
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

# It gives our scheduler and thread settings to the new pods of namespaces labelled rlsched.io/managed=true.
webhook:
  enabled: true
  port: 9443  # The API server must be able to reach it.
  timeoutSeconds: 3  # After that, the pod is made unchanged.

# Bind nothing, and record where rlsched would have put the pods that other schedulers bind.
shadow: false

# The scheduler's settings, such as linkGbps and floorCap. docs/reference.md lists them.
settings: {}
# A ConfigMap with a model from `rlsched train` under the key model.ubj. Without it, the shipped model serves.
# A model that `train --adopt` stored goes before either.
modelConfigMap: ""

# Probes, metrics and REST.
service:
  port: 8000
  listenAddress: 0.0.0.0  # "::" on an IPv6 cluster
  # A Secret with a bearer token under the key token. REST is off without it.
  tokenSecret: ""
  # A Secret of the type kubernetes.io/tls.
  tlsSecret: ""
# The extender's verbs, on the pod's loopback.
extenderPort: 8001

monitoring:
  # These two need the Prometheus operator. The first also adds a PodMonitor for the agents.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three, so that your Prometheus selects them.
  labels: {}
  # The ServiceMonitor's tlsConfig, if service.tlsSecret is set. Scrapes need its ca and serverName.
  tlsConfig: {}

priorityClassName: ""
nodeSelector: {}
tolerations: []

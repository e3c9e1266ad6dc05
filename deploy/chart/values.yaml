# docs/kubernetes.md explains these, and deploy/values/ has four whole examples.

# A hub name, or a folder under /models on modelCache.existingClaim. Required.
model: ""
# cuda, cpu or cpu-bf16.
device: cuda
# The ranks of one group.
tensorParallelSize: 1
# The groups. Each serves the whole model.
dataParallelSize: 1
# More flags of `shardwell coordinator`, as strings: ["--max-model-len", "32768"].
args: []
# How long a pod that is told to stop serves on. Its grace period is a minute longer.
shutdownSeconds: 120
# Where the pods listen: "::" in an IPv6 cluster.
listenAddress: 0.0.0.0

image:
  # Where you pushed the image of deploy/Dockerfile.
  repository: shardwell
  # The chart's appVersion with -cuda or -cpu, if empty. Give each build a tag of its own.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The names of Secrets that you make. The chart holds none.
secrets:
  # With cluster-token and api-key, and hf-token for a gated model.
  keys: shardwell
  # Turn this off only if a gateway checks clients.
  requireApiKey: true
  # With tls.crt, tls.key and ca.crt: mutual TLS between the coordinator and its workers.
  clusterTls: ""
  # With tls.crt and tls.key: TLS for clients. Monitoring also needs ca.crt in it.
  clientTls: ""

coordinator:
  resources:
    requests: {cpu: "2", memory: 2Gi}
  nodeSelector: {}
  # Without these, it would be replaced only five minutes after its node has failed.
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
  affinity: {}

workers:
  # tensorParallelSize if 0. A multiple of it puts several groups in a pod, and a divisor spreads a
  # group over several pods.
  ranksPerPod: 0
  # Further processes in each pod, each with a GPU, that take over from a rank whose GPU has failed.
  sparesPerPod: 0
  # Further pods, that take over from a lost one.
  sparePods: 0
  # Pods that an update may add before it removes any. That needs free GPUs.
  maxSurge: 0
  # On cuda, each process adds one of these to the pod's limits.
  gpuResource: nvidia.com/gpu
  resources: {}
  # The size of /dev/shm, which counts as the pod's memory as it fills.
  sharedMemory: 8Gi
  # The pod's interface on which NCCL finds other ranks.
  ncclInterface: eth0
  # {first: 50000, last: 59999} holds ranks to these TCP ports, and the network policy opens only them.
  rankPorts: {}
  runtimeClassName: ""
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Downloaded models, and their fingerprints.
modelCache:
  # pod: each pod downloads to its node's disk. volume: all share one claim.
  type: pod
  size: 200Gi
  # For a volume: a claim of your own, or else the class of the one that the chart makes.
  existingClaim: ""
  storageClass: ""

# The prompt cache's store.
store:
  # volume (ReadWriteMany) or s3, which all pods share; pod, which is lost with its pod; or none.
  type: pod
  # The room for it. The least recently used blocks are deleted before that is full.
  gibibytes: 10
  existingClaim: ""
  storageClass: ""
  s3:
    # s3://BUCKET/PREFIX
    url: ""
    # A Secret of AWS_* variables. For a role, leave it empty and annotate the service account.
    secret: ""

service:
  type: ClusterIP
  annotations: {}

serviceAccount:
  annotations: {}

networkPolicy:
  enabled: true
  # The peers that may reach ports 8000 and 50051, Prometheus among them. Anyone, if empty.
  clients: []

# A ServiceMonitor and alert rules, which need the Prometheus Operator, and a dashboard for Grafana.
monitoring:
  enabled: false
  # Those by which your Prometheus selects monitors and rules.
  labels: {}

# For every pod, as in a pod's own spec.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
priorityClassName: ""
# The user and group. Null leaves them to a cluster that assigns its own.
userId: 10001

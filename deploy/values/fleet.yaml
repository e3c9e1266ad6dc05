# Two coordinators behind one Service and on one store. Each has a group for long prompts, and from
# one to seven groups that decode, as its load demands. Each group is a pod of 4 GPUs.
model: Qwen/Qwen3-32B
tensorParallelSize: 4
dataParallelSize: 2
maxDataParallelSize: 8
prefill:
  groups: 1
coordinator:
  replicas: 2
autoscaling:
  type: keda
  keda:
    prometheusUrl: http://prometheus-operated.monitoring.svc:9090
monitoring:
  enabled: true
httpRoute:
  enabled: true
  parentRefs: [{name: your-gateway}]
secrets:
  clusterTls: shardwell-cluster-tls
workers:
  resources:
    requests: {cpu: "8", memory: 64Gi}
modelCache:
  type: volume
store:
  type: s3
  gibibytes: 2000
  s3:
    url: s3://your-bucket/shardwell
    secret: shardwell-s3

# Two groups of four ranks in one pod, on a node with 8 GPUs of 80 GB.
model: Qwen/Qwen3-32B
tensorParallelSize: 4
dataParallelSize: 2
workers:
  ranksPerPod: 8
  resources:
    requests: {cpu: "16", memory: 128Gi}
modelCache:
  type: volume
store:
  type: volume
  gibibytes: 500

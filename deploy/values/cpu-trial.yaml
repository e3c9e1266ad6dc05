# A small model on two CPU ranks in one pod, with a spare beside them. It needs no storage class.
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cpu
tensorParallelSize: 2
shutdownSeconds: 30
coordinator:
  resources:
    requests: {cpu: 250m, memory: 256Mi}
workers:
  sparesPerPod: 1
  sharedMemory: 64Mi
  resources:
    requests: {cpu: 750m, memory: 2Gi}
    limits: {cpu: "3", memory: 2Gi}
modelCache:
  size: 2Gi
store:
  gibibytes: 2

{{- $sizes := include "shardwell.sizes" . | fromYaml -}}
{{- $own := .Values.workers -}}
{{- $unavailable := empty $own.maxSurge | ternary 1 0 -}}
{{- range $number := until (int $sizes.coordinators) }}
{{- $self := list $ (print "worker" (include "shardwell.suffix" $number)) }}
{{- $held := include "shardwell.held" (list $ $number) }}
---
{{ include "shardwell.workerKind" $ }}
metadata:
  {{- include "shardwell.metadata" $self | nindent 2 }}
    shardwell/coordinator: {{ quote $number }}
spec:
  {{- if not ($.Values.autoscaling).type }}
  {{- /* This count includes the spare pods. The coordinator chooses which pods get ranks. */}}
  replicas: {{ include "shardwell.replicas" (list $ $.Values.dataParallelSize) }}
  {{- end }}
  {{- if $own.leaderWorkerSet }}
  {{- /* The first pod of a group cannot become ready before the others have attached. */}}
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration:
      maxSurge: {{ div (add $own.maxSurge $sizes.podsPerReplica -1) $sizes.podsPerReplica }}
      maxUnavailable: {{ $unavailable }}
      {{- if $held }}
      {{- /* A LeaderWorkerSet cannot be paused, but it updates no replica whose number is below this. */}}
      partition: {{ include "shardwell.replicas" (list $ $sizes.most) }}
      {{- end }}
  leaderWorkerTemplate:
    size: {{ int $sizes.podsPerReplica }}
    {{- /* The default would restart every pod of a group when one fails, and the survivors would lose their weights. */}}
    restartPolicy: None
    workerTemplate:
      {{- include "shardwell.workerPod" (list $ $number) | nindent 6 }}
  {{- else }}
  {{- if $held }}
  paused: true
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ int $own.maxSurge }}
      maxUnavailable: {{ $unavailable }}
  {{- /* A new pod is briefly ready as a spare before it loads and its ranks join, so an update must not move on at once. */}}
  minReadySeconds: 30
  progressDeadlineSeconds: 7200
  selector:
    matchLabels:
      {{- include "shardwell.labels" $self | nindent 6 }}
  template:
    {{- include "shardwell.workerPod" (list $ $number) | nindent 4 }}
  {{- end }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shardwell.metadata" (list . "worker") | nindent 2 }}
spec:
  {{- /* Unready pods stay protected from eviction, because every pod is unready while its coordinator is away. */}}
  maxUnavailable: 1
  {{- $selector := include "shardwell.labels" (list . "worker") | fromYaml }}
  {{- if gt (int $sizes.coordinators) 1 }}
  {{- /* One budget covers all pods, or one coordinator could be evicted together with the other's only workers. */}}
  {{- $_ := unset $selector "app.kubernetes.io/component" }}
  {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}

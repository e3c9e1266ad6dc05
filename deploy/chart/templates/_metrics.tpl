{{/*
The metrics that an autoscaler follows, as a YAML list. An AverageValue is divided among the replicas of the workers, and
a replica may hold several groups.
*/}}
{{- define "shardwell.scalingMetrics" -}}
{{- $groups := div (include "shardwell.sizes" . | fromYaml).ranksPerPod .Values.tensorParallelSize | max 1 -}}
{{- with .Values.autoscaling.runningPerGroup }}
- {name: "vllm:num_requests_running", type: AverageValue, target: "{{ mul . $groups }}"}
{{- end }}
{{- with .Values.autoscaling.waitingPerGroup }}
- {name: "vllm:num_requests_waiting", type: AverageValue, target: "{{ mul . $groups }}"}
{{- end }}
{{- with .Values.autoscaling.queueSeconds }}
- {name: "shardwell:queue_time_seconds:mean1m", type: Value, target: "{{ . }}"}
{{- end }}
{{- end }}

{{/* The Prometheus rules that depend on the values. The others are in files/alerts.yaml. */}}
{{- define "shardwell.rules" -}}
{{- $sizes := include "shardwell.sizes" . | fromYaml -}}
{{- $ours := include "shardwell.series" . -}}
rules:
  {{- if gt (int $sizes.coordinators) 1 }}
  - alert: ShardwellCoordinatorMissing
    expr: count by (namespace, job) (max by (namespace, job, coordinator) (up{ {{- $ours -}} }) == 1) < {{ int $sizes.coordinators }}
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Only {{ "{{ $value }}" }} of the {{ int $sizes.coordinators }} coordinators can be scraped.
  {{- end }}
  {{- if (.Values.autoscaling).type }}
  {{- /* With no request in the last minute the mean is 0, and not NaN, which would keep an autoscaler from scaling down. */}}
  - record: shardwell:queue_time_seconds:mean1m
    expr: >-
      sum by (namespace, job, coordinator) (increase(vllm:request_queue_time_seconds_sum{ {{- $ours -}} }[1m]))
      / clamp_min(sum by (namespace, job, coordinator) (increase(vllm:request_queue_time_seconds_count{ {{- $ours -}} }[1m])), 1)
  {{- else if gt (int .Values.dataParallelSize) (int $sizes.fewest) }}
  {{- /* The coordinator forgets a group beyond its fewest when the pods go, so it cannot report that one as down. */}}
  - alert: ShardwellGroupsMissing
    expr: count without (group) (shardwell_group_ready{ {{- $ours -}} }) < {{ int .Values.dataParallelSize }}
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Only {{ "{{ $value }}" }} of the {{ int .Values.dataParallelSize }} groups of dataParallelSize exist. Check the worker pods.
  {{- end }}
{{- end }}

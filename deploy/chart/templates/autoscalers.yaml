{{- /* Each coordinator's workers have an autoscaler of their own, which follows that coordinator's metrics. */ -}}
{{- if (.Values.autoscaling).type }}
{{- $own := .Values.autoscaling }}
{{- $sizes := include "shardwell.sizes" . | fromYaml }}
{{- $metrics := include "shardwell.scalingMetrics" . | fromYamlArray }}
{{- $fewest := include "shardwell.replicas" (list . $sizes.fewest) }}
{{- $most := include "shardwell.replicas" (list . $sizes.most) }}
{{- range $number := until (int $sizes.coordinators) }}
{{- $metadata := include "shardwell.metadata" (list $ (print "worker" (include "shardwell.suffix" $number))) }}
{{- $name := (fromYaml $metadata).name }}
---
{{- if eq $own.type "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{- else }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{- end }}
metadata:
  {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef:
    {{- include "shardwell.workerKind" $ | nindent 4 }}
    name: {{ $name }}
  {{- if eq $own.type "hpa" }}
  minReplicas: {{ $fewest }}
  maxReplicas: {{ $most }}
  {{- with $own.behavior }}
  behavior:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  metrics:
    {{- range $metrics }}
    - type: External
      external:
        metric:
          name: {{ quote .name }}
          selector:
            matchLabels: {job: {{ include "shardwell.name" $ | quote }}, coordinator: {{ quote $number }}}
        target: {type: {{ .type }}, {{ untitle .type }}: {{ quote .target }}}
    {{- end }}
  {{- else }}
  minReplicaCount: {{ $fewest }}
  maxReplicaCount: {{ $most }}
  advanced:
    horizontalPodAutoscalerConfig:
      {{- /* KEDA's default adds a prefix, which could make the name too long. */}}
      name: {{ $name }}
      {{- with $own.behavior }}
      behavior:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  triggers:
    {{- range $metrics }}
    {{- $query := printf "sum(%s{%s,coordinator=\"%d\"})" .name (include "shardwell.series" $) $number }}
    {{- /* Series that are missing, as while the coordinator restarts, must not count as no load. */}}
    {{- $trigger := dict "serverAddress" $own.keda.prometheusUrl "query" $query "threshold" .target "ignoreNullValues" "false" }}
    - type: prometheus
      metricType: {{ .type }}
      metadata:
        {{- merge $trigger ($own.keda.metadata | default dict) | toYaml | nindent 8 }}
      {{- with $own.keda.authenticationRef }}
      authenticationRef:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

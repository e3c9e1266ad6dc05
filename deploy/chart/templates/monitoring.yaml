{{- if .Values.monitoring.enabled -}}
{{- $name := include "shardwell.name" . -}}
{{- $metadata := include "shardwell.metadata" (list . "monitoring") | fromYaml -}}
{{- $_ := merge $metadata.labels .Values.monitoring.labels -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "shardwell.labels" (list . "api") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_shardwell_coordinator], targetLabel: coordinator}
      {{- with .Values.secrets.clientTls }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- $ours := include "shardwell.series" . }}
  {{- $labels := printf "namespace: %q, job: %q" .Release.Namespace $name }}
  {{- $rules := .Files.Get "files/alerts.yaml" | replace "job=\"shardwell\"" $ours }}
  {{- $groups := ($rules | replace "job: shardwell" $labels | fromYaml).groups }}
  {{- with (include "shardwell.rules" . | fromYaml).rules }}
  {{- $groups = append $groups (dict "name" "shardwell-release" "rules" .) }}
  {{- end }}
  {{- dict "groups" $groups | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shardwell.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  shardwell.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}

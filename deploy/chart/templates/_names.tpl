{{/* Short enough for the longest suffix. */}}
{{- define "shardwell.name" -}}
{{- $name := contains "shardwell" .Release.Name | ternary .Release.Name (print .Release.Name "-shardwell") -}}
{{- $name | trunc 51 | trimSuffix "-" -}}
{{- end }}

{{/* These two take the root and a component. */}}
{{- define "shardwell.labels" -}}
app.kubernetes.io/name: shardwell
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* What clients name, and what all pods share, has no suffix. */}}
{{- define "shardwell.metadata" -}}
{{- $suffix := has (last .) (list "api" "account") | ternary "" (print "-" (last .)) -}}
name: {{ include "shardwell.name" (first .) }}{{ $suffix }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "shardwell.labels" . | nindent 2 }}
{{- end }}

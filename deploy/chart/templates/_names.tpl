{{/* The base of every object's name. It is truncated to leave room for the longest suffix. */}}
{{- define "shardwell.name" -}}
{{- $name := contains "shardwell" .Release.Name | ternary .Release.Name (print .Release.Name "-shardwell") -}}
{{- $name | trunc 51 | trimSuffix "-" -}}
{{- end }}

{{/* shardwell.labels and shardwell.metadata each take a list of the root context and a component's name. */}}
{{- define "shardwell.labels" -}}
app.kubernetes.io/name: shardwell
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Names end with their component, except for the Service that clients use and the service account. */}}
{{- define "shardwell.metadata" -}}
{{- $suffix := has (last .) (list "api" "account") | ternary "" (print "-" (last .)) -}}
name: {{ include "shardwell.name" (first .) }}{{ $suffix }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "shardwell.labels" . | nindent 2 }}
{{- end }}

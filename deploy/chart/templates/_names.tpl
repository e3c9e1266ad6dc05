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

{{/*
Takes a coordinator's number, and returns what ends the names of its components, as in "worker-1". The first coordinator
has no suffix, so that it keeps its objects, whose selectors cannot change, when a release gains or loses others.
*/}}
{{- define "shardwell.suffix" -}}
{{ if . }}-{{ . }}{{ end }}
{{- end }}

{{/* Takes a list of the root context and "coordinator" or "worker". Selects those pods, whichever coordinator they belong to. */}}
{{- define "shardwell.roleLabels" -}}
{{ omit (include "shardwell.labels" . | fromYaml) "app.kubernetes.io/component" | toYaml }}
shardwell/role: {{ last . }}
{{- end }}

{{/* The labels that Prometheus gives this release's series. */}}
{{- define "shardwell.series" -}}
{{ printf "namespace=%q,job=%q" .Release.Namespace (include "shardwell.name" .) }}
{{- end }}

{{/* The number of the coordinator whose pods this upgrade replaces, or "all". */}}
{{- define "shardwell.updating" -}}
{{- $given := .Values.coordinator.updating -}}
{{ kindIs "invalid" $given | ternary (sub (.Values.coordinator.replicas | default 1) 1) $given }}
{{- end }}

{{/*
Takes a list of the root context and a coordinator's number. Returns "true" if that coordinator and its workers must keep
the pods that they have, because the upgrade is replacing another's.

A Deployment that is created paused makes no pods, so only one that exists is held. Under `helm template`, even
the lookup of a list is empty, so nothing is held unless coordinator.updating is given.
*/}}
{{- define "shardwell.held" -}}
{{- $root := first . -}}
{{- if not (has (include "shardwell.updating" $root) (list "all" (toString (last .)))) -}}
{{- $name := print (include "shardwell.name" $root) "-coordinator" (include "shardwell.suffix" (last .)) -}}
{{- $told := not (or (kindIs "invalid" $root.Values.coordinator.updating) (lookup "apps/v1" "Deployment" $root.Release.Namespace "")) -}}
{{- if or $told (lookup "apps/v1" "Deployment" $root.Release.Namespace $name) }}true{{ end -}}
{{- end -}}
{{- end }}

{{/* The parts that the coordinator's pod and the workers' pods have in common. */}}

{{/* Takes a list of the root context, "coordinator" or "worker", and the coordinator's number. */}}
{{- define "shardwell.podMetadata" -}}
{{- $root := first . -}}
{{- $role := index . 1 -}}
{{- $own := eq $role "worker" | ternary $root.Values.workers $root.Values.coordinator -}}
labels:
  {{- include "shardwell.labels" (list $root (print $role (include "shardwell.suffix" (last .)))) | nindent 2 }}
  shardwell/role: {{ $role }}
  shardwell/coordinator: {{ quote (last .) }}
  {{- with mergeOverwrite dict ($root.Values.podLabels | default dict) ($own.podLabels | default dict) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with mergeOverwrite dict $root.Values.podAnnotations ($own.podAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The next four templates each take a list of the root context and the pod's own values. */}}
{{- define "shardwell.podSecurityContext" -}}
{{- $values := (first .).Values -}}
{{- $own := last . -}}
{{- /* Changing every file's owner at each start would change its ctime, so the weights would be hashed again. */ -}}
{{- $context := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- with $values.userId -}}
{{- $_ := merge $context (dict "runAsUser" (int .) "runAsGroup" (int .) "fsGroup" (int .)) -}}
{{- end -}}
{{- range list $values.podSecurityContext $own.podSecurityContext -}}
{{- $_ := mergeOverwrite $context (. | default dict | deepCopy) -}}
{{- end -}}
{{- with $own.rankPorts -}}
{{- $ports := dict "name" "net.ipv4.ip_local_port_range" "value" (printf "%d %d" (int .first) (int .last)) -}}
{{- $_ := set $context "sysctls" (append ($context.sysctls | default list) $ports) -}}
{{- end -}}
{{ toYaml $context }}
{{- end }}

{{- define "shardwell.securityContext" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- range list (first .).Values.securityContext (last .).securityContext -}}
{{- $_ := mergeOverwrite $context (. | default dict | deepCopy) -}}
{{- end -}}
{{ toYaml $context }}
{{- end }}

{{- define "shardwell.podSpec" -}}
{{- $values := (first .).Values -}}
{{- $own := last . -}}
serviceAccountName: {{ include "shardwell.name" (first .) }}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add $values.shutdownSeconds 60 }}
securityContext:
  {{- include "shardwell.podSecurityContext" . | nindent 2 }}
{{- $security := include "shardwell.securityContext" . | fromYaml }}
{{- with concat ($values.initContainers | default list) ($own.initContainers | default list) }}
initContainers:
  {{- range . }}
  {{- /* Without a security context, an init container would fail the restricted profile. */}}
  - {{ set (deepCopy .) "securityContext" (.securityContext | default $security) | toYaml | indent 4 | trim }}
  {{- end }}
{{- end }}
{{- with $own.schedulerName | default $values.schedulerName }}
schedulerName: {{ quote . }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := merge (pick $own "affinity" "nodeSelector" "runtimeClassName" "tolerations") (pick $values "priorityClassName") }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "shardwell.container" -}}
{{- $values := (first .).Values -}}
{{- $tag := print (first .).Chart.AppVersion (eq $values.device "cuda" | ternary "-cuda" "-cpu") -}}
image: {{ print $values.image.repository ":" ($values.image.tag | default $tag) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- include "shardwell.securityContext" . | nindent 2 }}
command: [shardwell]
{{- end }}

{{- define "shardwell.args" -}}
- --log-format=json
{{- if .Values.secrets.clusterTls }}
- --cluster-tls-cert=/secrets/cluster/tls.crt
- --cluster-tls-key=/secrets/cluster/tls.key
- --cluster-tls-ca=/secrets/cluster/ca.crt
{{- end }}
{{- end }}

{{/* Quotes a user's text as a container argument, so that neither YAML nor the kubelet's $(NAME) expansion changes it. */}}
{{- define "shardwell.word" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{- define "shardwell.env" -}}
- {name: HOME, value: /tmp}
- {name: HF_HOME, value: /models/huggingface}
- {name: XDG_CACHE_HOME, value: /models/cache}
- name: HF_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.secrets.keys }}, key: hf-token, optional: true}
- name: SHARDWELL_CLUSTER_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.secrets.keys }}, key: cluster-token}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "shardwell.volumeMounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: models, mountPath: /models}
{{- if .Values.secrets.clusterTls }}
- {name: cluster-tls, mountPath: /secrets/cluster, readOnly: true}
{{- end }}
{{- with .Values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "shardwell.volumes" -}}
- {name: tmp, emptyDir: {}}
- name: models
{{- if eq .Values.modelCache.type "volume" }}
  persistentVolumeClaim:
    claimName: {{ .Values.modelCache.existingClaim | default (print (include "shardwell.name" .) "-models") | quote }}
{{- else }}
  emptyDir: {sizeLimit: {{ .Values.modelCache.size }}}
{{- end }}
{{- with .Values.secrets.clusterTls }}
- name: cluster-tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The parts that the coordinator's pod and the workers' pods have in common. */}}

{{/* Takes a list of the root context and the pod's own values. */}}
{{- define "shardwell.podSpec" -}}
{{- $values := (first .).Values -}}
{{- $own := last . -}}
serviceAccountName: {{ include "shardwell.name" (first .) }}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add $values.shutdownSeconds 60 }}
securityContext:
  runAsNonRoot: true
  {{- with $values.userId }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  fsGroup: {{ int . }}
  {{- end }}
  {{- /* Changing every file's owner at each start would change its ctime, so the weights would be hashed again. */}}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
  {{- with $own.rankPorts }}
  sysctls:
    - {name: net.ipv4.ip_local_port_range, value: "{{ int .first }} {{ int .last }}"}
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
{{- $tag := print .Chart.AppVersion (eq .Values.device "cuda" | ternary "-cuda" "-cpu") -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default $tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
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

{{/* The template of a worker pod. Takes a list of the root context and the coordinator's number. */}}
{{- define "shardwell.workerPod" -}}
{{- $number := last . -}}
{{- $suffix := include "shardwell.suffix" $number -}}
{{- with first . -}}
{{- $sizes := include "shardwell.sizes" . | fromYaml -}}
{{- $name := include "shardwell.name" . -}}
{{- $own := deepCopy .Values.workers -}}
{{- $processes := add $sizes.ranksPerPod $own.sparesPerPod -}}
{{- $cuda := eq .Values.device "cuda" -}}
{{- /* A spare pod, or a group of another size, must be able to take pods of any replica. */ -}}
{{- $byReplica := and $own.leaderWorkerSet (not $own.sparePods) (eq (int $sizes.prefillSize) (int .Values.tensorParallelSize)) -}}
{{- $resources := $own.resources | default dict -}}
{{- if $cuda -}}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict $own.gpuResource $processes)) -}}
{{- $toleration := dict "key" $own.gpuResource "operator" "Exists" "effect" "NoSchedule" -}}
{{- $_ := set $own "tolerations" (append ($own.tolerations | default list) $toleration) -}}
{{- end -}}
metadata:
  {{- include "shardwell.podMetadata" (list . "worker" $number) | nindent 2 }}
spec:
  {{- include "shardwell.podSpec" (list . $own) | nindent 2 }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "shardwell.roleLabels" (list . "worker") | nindent 10 }}
  containers:
    - name: worker
      {{- include "shardwell.container" (list . $own) | nindent 6 }}
      args:
        - worker
        - --coordinator={{ $name }}-cluster{{ $suffix }}:50052
        - --device={{ .Values.device }}
        - --processes={{ $processes }}
        - --advertise-address=$(POD_IP)
        {{- if $byReplica }}
        - --placement-group=$(REPLICA)
        {{- end }}
        - {{ print "--health-host=" .Values.listenAddress | quote }}
        - --health-port=8001
        {{- include "shardwell.args" . | nindent 8 }}
      env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- if $byReplica }}
        - name: REPLICA
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['leaderworkerset.sigs.k8s.io/group-index']"}
        {{- end }}
        {{- if $cuda }}
        - {name: NCCL_SOCKET_IFNAME, value: {{ quote $own.ncclInterface }}}
        {{- end }}
        {{- include "shardwell.env" . | nindent 8 }}
      {{- with .Values.store.s3.secret }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      ports:
        - {name: probes, containerPort: 8001}
      {{- /* The supervisor answers this probe, however long its workers take to download or load. */}}
      startupProbe:
        httpGet: {path: /health, port: probes}
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /health, port: probes}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /ready, port: probes}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 1
      {{- /* An upgrade stops these pods together with their coordinator, which takes requests until its own hook ends. */}}
      lifecycle:
        preStop:
          sleep: {seconds: 7}
      resources:
        {{- toYaml $resources | nindent 8 }}
      volumeMounts:
        {{- include "shardwell.volumeMounts" . | nindent 8 }}
        - {name: shm, mountPath: /dev/shm}
        {{- if has .Values.store.type (list "pod" "volume") }}
        - {name: store, mountPath: /store}
        {{- end }}
  volumes:
    {{- include "shardwell.volumes" . | nindent 4 }}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ $own.sharedMemory }}}
    {{- if eq .Values.store.type "pod" }}
    - name: store
      emptyDir: {sizeLimit: {{ int .Values.store.gibibytes }}Gi}
    {{- else if eq .Values.store.type "volume" }}
    - name: store
      persistentVolumeClaim:
        claimName: {{ .Values.store.existingClaim | default (print $name "-store") | quote }}
    {{- end }}
{{- end }}
{{- end }}

{{/* The kind of object that owns a coordinator's worker pods. */}}
{{- define "shardwell.workerKind" -}}
{{- if .Values.workers.leaderWorkerSet -}}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
{{- else -}}
apiVersion: apps/v1
kind: Deployment
{{- end -}}
{{- end }}

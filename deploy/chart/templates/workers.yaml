{{- $self := list . "worker" -}}
{{- $name := include "shardwell.name" . -}}
{{- $own := deepCopy .Values.workers -}}
{{- $processes := add (include "shardwell.ranksPerPod" .) $own.sparesPerPod -}}
{{- $cuda := eq .Values.device "cuda" -}}
{{- $resources := $own.resources | default dict -}}
{{- if $cuda -}}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict $own.gpuResource $processes)) -}}
{{- $toleration := dict "key" $own.gpuResource "operator" "Exists" "effect" "NoSchedule" -}}
{{- $_ := set $own "tolerations" (append ($own.tolerations | default list) $toleration) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shardwell.metadata" $self | nindent 2 }}
spec:
  {{- /* This count includes the spare pods. The coordinator chooses which pods get ranks. */}}
  replicas: {{ include "shardwell.workerPods" . }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ int $own.maxSurge }}
      maxUnavailable: {{ empty $own.maxSurge | ternary 1 0 }}
  {{- /* A new pod is briefly ready as a spare before it loads and its ranks join, so an update must not move on at once. */}}
  minReadySeconds: 30
  progressDeadlineSeconds: 7200
  selector:
    matchLabels:
      {{- include "shardwell.labels" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "shardwell.labels" $self | nindent 8 }}
      {{- with merge $own.podAnnotations .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "shardwell.podSpec" (list . $own) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "shardwell.labels" $self | nindent 14 }}
      containers:
        - name: worker
          {{- include "shardwell.container" . | nindent 10 }}
          args:
            - worker
            - --coordinator={{ $name }}-cluster:50052
            - --device={{ .Values.device }}
            - --processes={{ $processes }}
            - --advertise-address=$(POD_IP)
            - {{ print "--health-host=" .Values.listenAddress | quote }}
            - --health-port=8001
            {{- include "shardwell.args" . | nindent 12 }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- if $cuda }}
            - {name: NCCL_SOCKET_IFNAME, value: {{ quote $own.ncclInterface }}}
            {{- end }}
            {{- include "shardwell.env" . | nindent 12 }}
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
          resources:
            {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            {{- include "shardwell.volumeMounts" . | nindent 12 }}
            - {name: shm, mountPath: /dev/shm}
            {{- if has .Values.store.type (list "pod" "volume") }}
            - {name: store, mountPath: /store}
            {{- end }}
      volumes:
        {{- include "shardwell.volumes" . | nindent 8 }}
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shardwell.metadata" $self | nindent 2 }}
spec:
  {{- /* Unready pods stay protected from eviction, because every pod is unready while the coordinator is away. */}}
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "shardwell.labels" $self | nindent 6 }}

{{- $sizes := include "shardwell.sizes" . | fromYaml -}}
{{- $several := gt (int $sizes.coordinators) 1 -}}
{{- $scheme := empty .Values.secrets.clientTls | ternary "HTTP" "HTTPS" -}}
{{- range $number := until (int $sizes.coordinators) }}
{{- with $ }}
{{- $self := list . (print "coordinator" (include "shardwell.suffix" $number)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shardwell.metadata" $self | nindent 2 }}
    shardwell/coordinator: {{ quote $number }}
spec:
  replicas: 1
  {{- if include "shardwell.held" (list . $number) }}
  paused: true
  {{- end }}
  {{- /* A new coordinator could not become ready while the workers are attached to the old one. */}}
  strategy: {type: Recreate}
  progressDeadlineSeconds: 7200
  selector:
    matchLabels:
      {{- include "shardwell.labels" $self | nindent 6 }}
  template:
    metadata:
      {{- include "shardwell.podMetadata" (list . "coordinator" $number) | nindent 6 }}
    spec:
      {{- include "shardwell.podSpec" (list . .Values.coordinator) | nindent 6 }}
      {{- if $several }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "shardwell.roleLabels" (list $ "coordinator") | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: coordinator
          {{- include "shardwell.container" (list . .Values.coordinator) | nindent 10 }}
          args:
            - coordinator
            - {{ include "shardwell.word" .Values.model }}
            - {{ print "--host=" .Values.listenAddress | quote }}
            - --tensor-parallel-size={{ int .Values.tensorParallelSize }}
            - --data-parallel-size={{ int $sizes.fewest }}
            {{- if not $sizes.fixedBy }}
            - --max-data-parallel-size={{ int $sizes.most }}
            {{- with .Values.workers.sparePods }}
            - --spares={{ mul . $sizes.ranksPerPod }}
            {{- end }}
            {{- end }}
            {{- if $sizes.prefillGroups }}
            - --prefill-groups={{ int $sizes.prefillGroups }}
            {{- with .Values.prefill.tensorParallelSize }}
            - --prefill-tensor-parallel-size={{ int . }}
            {{- end }}
            {{- with .Values.prefill.minTokens }}
            - --prefill-min-tokens={{ int . }}
            {{- end }}
            {{- end }}
            {{- with .Values.minTensorParallelSize }}
            - --min-tensor-parallel-size={{ int . }}
            {{- end }}
            {{- if .Values.enableAdminApi }}
            - --enable-admin-api
            {{- end }}
            {{- if not $sizes.spans }}
            - --single-host-groups
            {{- end }}
            - --shutdown-timeout={{ int .Values.shutdownSeconds }}s
            {{- $store := get (dict "none" "none" "s3" .Values.store.s3.url) .Values.store.type }}
            - {{ include "shardwell.word" (print "--cache-store=" ($store | default "/store/blocks")) }}
            - --cache-store-size={{ include "shardwell.storeCap" . }}
            {{- if .Values.secrets.clientTls }}
            - --ssl-certfile=/secrets/client/tls.crt
            - --ssl-keyfile=/secrets/client/tls.key
            {{- end }}
            {{- with .Values.otlpTracesEndpoint }}
            - {{ include "shardwell.word" (print "--otlp-traces-endpoint=" .) }}
            {{- end }}
            {{- include "shardwell.args" . | nindent 12 }}
            {{- range .Values.args }}
            - {{ include "shardwell.word" . }}
            {{- end }}
          env:
            {{- /* Without this, the CUDA image would ask NVIDIA's runtime for every GPU of the node. */}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- if .Values.secrets.requireApiKey }}
            - name: SHARDWELL_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.secrets.keys }}, key: api-key}
            {{- end }}
            {{- if .Values.enableAdminApi }}
            - name: SHARDWELL_ADMIN_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.secrets.keys }}, key: admin-api-key}
            {{- end }}
            {{- include "shardwell.env" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
            - {name: cluster, containerPort: 50052}
          {{- /* The coordinator listens once it has the model's config and tokenizer, without waiting for workers. */}}
          startupProbe:
            httpGet: {path: /health, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- /* A lone coordinator stays in the Service through a short recovery, since it is better for requests to wait than to be refused. */}}
          readinessProbe:
            httpGet: {path: /ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: {{ $several | ternary 1 5 }}
            timeoutSeconds: 5
            failureThreshold: {{ $several | ternary 2 12 }}
          {{- /* The hook delays SIGTERM, because nodes keep sending connections for a moment after the pod is told to stop. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            {{- toYaml .Values.coordinator.resources | nindent 12 }}
          volumeMounts:
            {{- include "shardwell.volumeMounts" . | nindent 12 }}
            {{- if .Values.secrets.clientTls }}
            - {name: client-tls, mountPath: /secrets/client, readOnly: true}
            {{- end }}
      volumes:
        {{- include "shardwell.volumes" . | nindent 8 }}
        {{- with .Values.secrets.clientTls }}
        - name: client-tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
{{- end }}
{{- end }}

{{- $name := include "shardwell.name" . -}}
{{- if (.Values.ingress).enabled }}
{{- $own := .Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "shardwell.metadata" (list . "api") | nindent 2 }}
  {{- with $own.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $own.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $own.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: {{ toJson $own.hosts }}}
  {{- end }}
  rules:
    {{- range $own.hosts }}
    - host: {{ quote . }}
      http:
        paths:
          {{- range $own.paths | default (list "/v1") }}
          - path: {{ toJson . }}
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
          {{- end }}
    {{- end }}
{{- end }}
{{- if (.Values.httpRoute).enabled }}
{{- $own := .Values.httpRoute }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "shardwell.metadata" (list . "api") | nindent 2 }}
  {{- with $own.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs:
    {{- toYaml $own.parentRefs | nindent 4 }}
  {{- with $own.hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - matches:
        {{- range $own.paths | default (list "/v1") }}
        - path: {type: PathPrefix, value: {{ toJson . }}}
        {{- end }}
      backendRefs:
        - {name: {{ $name }}, port: 8000}
      {{- with $own.timeout }}
      timeouts: {request: {{ quote . }}}
      {{- end }}
{{- end }}

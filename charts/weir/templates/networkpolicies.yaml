{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "weir.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule without peers would admit everyone. */}}
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 8080}]
  {{- end }}
{{- range .Values.networkPolicy.jobNamespaces | default (list (include "weir.jobNamespace" .)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-jobs
  namespace: {{ quote . }}
  labels: {{- include "weir.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: weir.dev/job, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    # Jobs keep each other out by their keys.
    - from:
        - podSelector:
            matchExpressions: [{key: weir.dev/job, operator: Exists}]
      ports: [{port: 4041}, {port: 4042}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "weir.selector" $ | nindent 14 }}
        - podSelector:
            matchLabels: {weir.dev/test: {{ quote $.Release.Name }}}
        {{- range $.Values.networkPolicy.metricsFrom }}
        - {{ toJson . }}
        {{- end }}
      ports: [{port: 4040}]
{{- end }}
{{- end }}

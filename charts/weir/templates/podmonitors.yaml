{{- if .Values.podMonitor.enabled }}
{{- range $target := list "operator" "drivers" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}-{{ $target }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (dict) $.Values.podMonitor.labels (include "weir.labels" $ | fromYaml) | toJson }}
spec:
  {{- if eq $target "operator" }}
  selector:
    matchLabels: {{- include "weir.selector" $ | nindent 6 }}
  {{- else }}
  selector:
    matchLabels:
      weir.dev/role: driver
  namespaceSelector:
    {{- with $.Values.watchNamespace }}
    matchNames: [{{ quote . }}]
    {{- else }}
    any: true
    {{- end }}
  {{- end }}
  podMetricsEndpoints:
    - port: http
      interval: {{ $.Values.podMonitor.interval }}
      {{- if eq $target "operator" }}
      # The operator's series carry each job's namespace, not its own.
      honorLabels: true
      {{- end }}
{{- end }}
{{- end }}

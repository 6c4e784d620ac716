{{- $name := printf "weir-test-%s" (sha256sum .Release.Name | trunc 8) -}}
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: {{ $name }}
  namespace: {{ include "weir.jobNamespace" . | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  sources: [{name: rows, generator: {rate: 10}}]
  steps: [{name: total, sql: SELECT count(*) AS records FROM rows}]
  sinks: [{name: out, from: total, console: {}}]
  readers: {resources: {limits: {memory: 256Mi}}}
  pod:
    imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
    nodeSelector: {{ toJson .Values.nodeSelector }}
    tolerations: {{ toJson .Values.tolerations }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ include "weir.jobNamespace" . | quote }}
  labels:
    weir.dev/test: {{ .Release.Name | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson .Values.nodeSelector }}
  tolerations: {{ toJson .Values.tolerations }}
  securityContext: {{- include "weir.podSecurity" . | nindent 4 }}
  containers:
    - name: wait
      image: {{ include "weir.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [weir, wait, "{{ $name }}-driver:4040"]
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext: {{- include "weir.containerSecurity" . | nindent 8 }}

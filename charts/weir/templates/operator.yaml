apiVersion: apps/v1
kind: Deployment
metadata: {{- include "weir.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "weir.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict) (.Values.podAnnotations | default dict) (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") | toJson }}
    spec:
      serviceAccountName: {{ include "weir.serviceAccount" . }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints: {{ .Values.topologySpreadConstraints | default list | toJson }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      securityContext: {{- include "weir.podSecurity" . | nindent 8 }}
      containers:
        - name: operator
          image: {{ include "weir.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [weir, operator]
          args:
            - {{ printf "--image=%s" (include "weir.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --namespace={{ .Values.watchNamespace }}
            - --lease={{ include "weir.name" . }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.disruptionBudgets }}
            - --disruption-budgets
            {{- end }}
            {{- if .Values.prometheus.secretName }}
            - --prometheus-secret=/etc/prometheus-secret
            {{- end }}
          env:
            - name: WEIR_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: WEIR_PROMETHEUS_URL
              value: {{ .Values.prometheus.url | default "" | quote }}
            - name: WEIR_JOB_DEFAULTS
              value: {{ merge (dict "assignedIds" (.Values.assignedIds | default false)) (.Values.jobs | default dict) | toJson | quote }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "weir.containerSecurity" . | nindent 12 }}
      {{- with .Values.prometheus.secretName }}
          volumeMounts: [{name: prometheus, mountPath: /etc/prometheus-secret, readOnly: true}]
      volumes: [{name: prometheus, secret: {secretName: {{ quote . }}}}]
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "weir.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
{{- end }}

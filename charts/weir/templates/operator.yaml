apiVersion: apps/v1
kind: Deployment
metadata: {{- include "weir.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weir.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: {{ include "weir.name" . }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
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
          env:
            - name: WEIR_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: WEIR_PROMETHEUS_URL
              value: {{ .Values.prometheus.url | default "" | quote }}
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

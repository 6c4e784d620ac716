{{- $role := ternary "ClusterRole" "Role" (empty .Values.watchNamespace) -}}
{{- if dig "create" true (.Values.serviceAccount | default dict) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "weir.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weir.labels" . | nindent 4 }}
  annotations: {{ (.Values.serviceAccount).annotations | default dict | toJson }}
{{- end }}
{{- if dig "create" true (.Values.rbac | default dict) }}
---
# The operator reads no Secret and deletes nothing: the kubelet resolves a job's references, and Kubernetes
# removes what a job owns.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ include "weir.clusterName" . }}-jobs
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "weir.labels" . | nindent 4 }}
rules:
  - apiGroups: [weir.dev]
    resources: [streamingjobs]
    verbs: [list, watch]
  - apiGroups: [weir.dev]
    resources: [streamingjobs/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [get, list, watch, create, patch]
  {{- if .Values.disruptionBudgets }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch]
  {{- end }}
  # For each job's key.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # An annotation on a driver's pod brings it edited rates at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # Only a pod's events say why a volume is not mounted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ include "weir.clusterName" . }}-jobs
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "weir.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ include "weir.clusterName" . }}-jobs
subjects:
  - kind: ServiceAccount
    name: {{ include "weir.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "weir.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "weir.name" . }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "weir.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "weir.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "weir.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

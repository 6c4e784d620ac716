apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "weir.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weir.labels" . | nindent 4 }}
---
# The operator reads no Secret and deletes nothing: the kubelet resolves a job's references, and Kubernetes
# removes what a job owns.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "weir.clusterName" . }}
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
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "weir.clusterName" . }}
  labels: {{- include "weir.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "weir.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "weir.name" . }}
    namespace: {{ .Release.Namespace }}

{{- /* These hold in every namespace, so a release that is confined to one has none. */}}
{{- if and (.Values.rbac).create (not .Values.watchNamespace) }}
{{- $roles := dict }}
{{- if .Values.rbac.aggregateToView }}
{{- $_ := set $roles "view" (dict "resources" (list "streamingjobs" "streamingjobs/status" "streamingjobs/scale") "verbs" (list "get" "list" "watch")) }}
{{- end }}
{{- if .Values.rbac.aggregateToEdit }}
{{- $_ := set $roles "edit" (dict "resources" (list "streamingjobs" "streamingjobs/scale") "verbs" (list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection")) }}
{{- end }}
{{- range $role, $rule := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "weir.clusterName" $ }}-{{ $role }}
  labels: {{- include "weir.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [weir.dev]
    resources: {{ toJson $rule.resources }}
    verbs: {{ toJson $rule.verbs }}
{{- end }}
{{- end }}

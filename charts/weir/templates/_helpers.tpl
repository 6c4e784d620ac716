{{/* `helm upgrade --reuse-values` leaves out the values that an earlier chart lacked, so those are read in brackets. */}}
{{- define "weir.name" -}}
{{- printf "%s-operator" (.Release.Name | trunc 54 | trimSuffix "-") -}}
{{- end -}}

{{/* Cluster-wide objects carry the namespace, so that releases of one name do not collide. */}}
{{- define "weir.clusterName" -}}
{{- printf "%s-%s" .Release.Namespace (include "weir.name" .) -}}
{{- end -}}

{{- define "weir.image" -}}
{{- if .Values.image.digest -}}
{{- printf "%s@%s" .Values.image.repository .Values.image.digest -}}
{{- else -}}
{{- printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) -}}
{{- end -}}
{{- end -}}

{{- define "weir.serviceAccount" -}}
{{- (.Values.serviceAccount).name | default (include "weir.name" .) | quote -}}
{{- end -}}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- range $name, $value := omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" }}
{{ quote $name }}: {{ quote $value }}
{{- end }}
{{- end -}}

{{/* The metadata of an object that is named after the operator. */}}
{{- define "weir.metadata" -}}
name: {{ include "weir.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "weir.labels" . | nindent 2 }}
{{- end -}}

{{/* A namespace whose jobs this release runs. */}}
{{- define "weir.jobNamespace" -}}
{{- .Values.watchNamespace | default .Release.Namespace -}}
{{- end -}}

{{- define "weir.podSecurity" -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- $ids := ternary dict (dict "runAsUser" 65532 "runAsGroup" 65532) (.Values.assignedIds | default false) -}}
{{- mergeOverwrite $security $ids (.Values.podSecurityContext | default dict) | toYaml -}}
{{- end -}}

{{- define "weir.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end -}}

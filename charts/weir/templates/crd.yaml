{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/streamingjobs.yaml" | fromYaml }}
{{- /* A template, so that upgrades reach it; kept on uninstall, since deleting it deletes every job. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}

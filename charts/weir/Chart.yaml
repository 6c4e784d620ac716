apiVersion: v2
name: weir
description: Stream processing on Kubernetes that cannot be drowned
type: application
version: 0.1.0
appVersion: "0.1.0"
# Receivers are native sidecars.
kubeVersion: ">=1.29.0-0"

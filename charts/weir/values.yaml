# The operator's image, and that of jobs which name none. Build it from the Dockerfile.
image:
  repository: weir
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For the operator's pod. A job names its own in spec.pod.imagePullSecrets.
imagePullSecrets: []

crds:
  # With false, install the CRD yourself: kubectl apply -f crds/
  install: true

prometheus:
  # A Prometheus that scrapes the drivers, as in http://prometheus.monitoring:9090.
  # Unset, the operator reads each driver's /metrics itself.
  url: ""

# These apply to the operator's pod.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
nodeSelector: {}
tolerations: []

# The operator's image, and that of jobs which name none. Build it from the Dockerfile.
# A running job keeps its image until it is next edited or resumed.
image:
  repository: weir
  # Default: the chart's appVersion.
  tag: ""
  # As in sha256:…. It outranks the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For the operator's pod. A job names its own in spec.pod.imagePullSecrets.
imagePullSecrets: []

# The one namespace whose jobs this release runs, and in which it has rights. Empty: all of them.
watchNamespace: ""

crds:
  # Upgrades the CRD with the chart, and keeps it on uninstall. With false: kubectl apply -f crds/
  install: true

prometheus:
  # A Prometheus that scrapes the drivers, as in http://prometheus.monitoring:9090.
  # Unset, the operator reads each driver's /metrics itself.
  url: ""
  # A Secret with any of the keys token, ca.crt and header.NAME, as in header.X-Scope-OrgID.
  secretName: ""

# For what a job does not set itself. A running job keeps those that it has until it is next edited or resumed.
jobs:
  # As spec.pod, spec.driver and spec.readers of a job: pod, resources, receiverResources and scratch.
  pod: {}
  driver: {}
  readers:
    # The memory that containers without a limit budget for. To have them take less, give a limit in its place.
    resources:
      requests: {memory: 2Gi}
    receiverResources:
      requests: {memory: 256Mi}

# Lets a node's drain evict one of a job's readers at a time. A pod that two budgets select cannot be evicted.
disruptionBudgets: false
# Leaves the user and the group of all pods, the operator's too, for the cluster to assign, as OpenShift demands.
assignedIds: false

rbac:
  # With false, give the service account the rights of templates/rbac.yaml yourself.
  create: true
  # Whoever has the role view, edit or admin in a namespace may read its jobs.
  aggregateToView: true
  # Whoever has edit or admin may write them, and so run pods, as they may already.
  aggregateToEdit: false
serviceAccount:
  create: true
  # Default: RELEASE-operator.
  name: ""
  annotations: {}

# For every object of the chart.
commonLabels: {}

# These two need the Prometheus Operator's CRDs. Its Prometheus usually selects them by a label.
podMonitor:
  # Scrapes the operator and every driver.
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  # The alerts of files/alerts.yaml.
  enabled: false
  labels: {}

dashboards:
  # A ConfigMap for each of files/dashboards, for Grafana's sidecar to find.
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
  # Default: the release's.
  namespace: ""

networkPolicy:
  # Lets only weir's own pods reach the operator and the jobs. It does not limit where they connect to.
  enabled: false
  # The namespaces in which jobs run. Default: watchNamespace, or else the release's.
  jobNamespaces: []
  # Who else may read metrics and status pages, as NetworkPolicy peers.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# The rest applies to the operator's pods. One of them leads, and the others stand by.
replicas: 1
# json or text.
logFormat: json
# Checking costly SQL takes up to 224Mi beside the operator's own memory, so set no limit below 384Mi.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
# These add to the settings of the restricted level, or replace them.
podSecurityContext: {}
extraEnv: []

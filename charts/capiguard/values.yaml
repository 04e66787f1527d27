# docs/reference.md explains each value.

mode: enforce
providerGroups: []
excludeNamespaces: []
extraArgs: []

image:
  repository: capiguard
  tag: latest
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 160Mi}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
affinity: {}
podSecurityContext: {}
securityContext: {}
hostNetwork: false
ports: {webhook: 9443, metrics: 8443, health: 9440}

labels: {}
annotations: {}
podLabels: {}
podAnnotations: {}
webhookAnnotations: {}

createNamespace: true
createDryRunPolicy: true

networkPolicy:
  enabled: true
  apiServerPorts: [443, 6443]
  apiServerCIDRs: []
  apiServerPeers: []
  webhookCIDRs: []
  webhookPeers: []
  metricsPeers: []

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}

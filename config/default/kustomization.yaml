# The whole install. It needs Cluster API and cert-manager.
resources:
  - namespace.yaml
  - ../rbac
  - ../protection
  - ../tombstones
  - ../certmanager
  - ../manager
  - ../webhook

patches:
  - path: inject-ca.yaml

labels:
  - pairs:
      app.kubernetes.io/name: capiguard

# One cluster, made from the manifests in flux/template.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: edge
  namespace: flux-system
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./flux/template
  targetNamespace: fleet
  prune: true
  postBuild:
    substitute:
      CLUSTER: edge
      VERSION: v1.34.3
      WORKERS: "1"

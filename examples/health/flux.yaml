# Copy wait, retryInterval and healthCheckExprs into the Kustomization that applies your clusters.
# See docs/gitops-health.md.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: clusters
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./clusters
  prune: false
  interval: 10m
  timeout: 30m
  retryInterval: 1m
  wait: true
  healthCheckExprs:
    - apiVersion: cluster.x-k8s.io/v1beta2
      kind: Cluster
      # CEL cannot ask whether status exists, so this asks whether anyone has written it.
      inProgress: &unwritten >-
        has(metadata.managedFields) &&
        !metadata.managedFields.exists(f, f.?subresource.orValue('') == 'status')
      failed: &blocked >-
        status.?conditions.orValue([]).exists(c, c.status == 'False' && c.observedGeneration == metadata.generation &&
          (c.type in ['MachinesAdmissible', 'SpecConsistent'] || c.type == 'ControlPlaneConverged' && c.reason == 'Blocked'))
      # A control plane with no machines has no ControlPlaneConverged, and then Available decides alone.
      current: >-
        status.?conditions.orValue([]).exists(c, c.type == 'Available' && c.status == 'True') &&
        (!status.conditions.exists(c, c.type == 'ControlPlaneConverged') ||
          status.conditions.exists(c, c.type == 'ControlPlaneConverged' && c.status == 'True' && c.observedGeneration == metadata.generation) &&
          !status.conditions.exists(c, c.type == 'RollingOut' && c.status == 'True' ||
            c.type in ['WorkerMachinesUpToDate', 'TopologyReconciled'] && c.status == 'False'))
    - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlane
      inProgress: *unwritten
      failed: *blocked
      current: >-
        status.?conditions.orValue([]).exists(c, c.type == 'ControlPlaneConverged' &&
          c.status == 'True' && c.observedGeneration == metadata.generation)
    - apiVersion: cluster.x-k8s.io/v1beta2
      kind: MachineDeployment
      inProgress: *unwritten
      failed: *blocked
      current: >-
        status.?conditions.orValue([]).exists(c, c.type == 'MachinesAdmissible' &&
          c.observedGeneration == metadata.generation) &&
        ['replicas', 'readyReplicas', 'upToDateReplicas'].all(n, status[?n].orValue(-1) == spec.replicas)

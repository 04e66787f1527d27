# Code generated from config/default by make generate. DO NOT EDIT.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard-protection
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: Exists
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - namespaces
    - apiGroups:
      - cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - clusters
      - machinedeployments
      - machinepools
      - machinesets
    - apiGroups:
      - controlplane.cluster.x-k8s.io
      - bootstrap.cluster.x-k8s.io
      - infrastructure.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - '*'
  paramKind:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
  validations:
  - expression: |-
      variables.isLeaving || !(request.kind.kind == 'Namespace' || variables.isCluster || variables.isReferredTo ||
      (variables.isPool || variables.isProvidersPool) && !variables.isDroppedByTopology)
    messageExpression: |-
      'Cluster ' + params.metadata.name + ' has the label capiguard.io/protect. ' +
      (variables.isPool ? 'Scale this pool to 0 first, or lift' : 'To delete this, lift') + ' the protection: ' +
      'kubectl label -n ' + params.metadata.namespace + ' cluster/' + params.metadata.name + ' capiguard.io/protect-'
    reason: Forbidden
  variables:
  - expression: |-
      has(params.metadata.deletionTimestamp) || has(oldObject.metadata.deletionTimestamp) ||
      oldObject.metadata.?annotations[?'clusterctl.cluster.x-k8s.io/delete-for-move'].hasValue()
    name: isLeaving
  - expression: request.kind.group == 'cluster.x-k8s.io'
    name: isCore
  - expression: |-
      variables.isCore && request.kind.kind == 'Cluster' &&
      oldObject.metadata.name == params.metadata.name && oldObject.metadata.?labels[?'capiguard.io/protect'].orValue('') == 'true'
    name: isCluster
  - expression: |-
      ['controlPlaneRef', 'infrastructureRef'].exists(ref, ref in params.spec &&
      params.spec[ref].apiGroup == request.kind.group && params.spec[ref].kind == request.kind.kind &&
      params.spec[ref].name == oldObject.metadata.name)
    name: isReferredTo
  - expression: |-
      variables.isCore && oldObject.?spec.?clusterName.orValue('') == params.metadata.name &&
      oldObject.spec.?replicas.orValue(1) != 0 &&
      !oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MachineDeployment')
    name: isPool
  - expression: |-
      !request.userInfo.?username.orValue('').matches('^system:serviceaccount:[^:]+:capi-manager$') &&
      !variables.isCore && request.kind.kind.endsWith('MachinePool') &&
      oldObject.metadata.?labels[?'cluster.x-k8s.io/cluster-name'].orValue('') == params.metadata.name &&
      size(oldObject.?spec.?providerIDList.orValue([])) > 0
    name: isProvidersPool
  - expression: |-
      oldObject.metadata.?labels[?'topology.cluster.x-k8s.io/owned'].hasValue() && (
      oldObject.metadata.?labels[?'topology.cluster.x-k8s.io/deployment-name'].hasValue() &&
      !params.spec.?topology.?workers.?machineDeployments.orValue([]).exists(p, p.name == oldObject.metadata.?labels[?'topology.cluster.x-k8s.io/deployment-name'].value()) ||
      oldObject.metadata.?labels[?'topology.cluster.x-k8s.io/pool-name'].hasValue() &&
      !params.spec.?topology.?workers.?machinePools.orValue([]).exists(p, p.name == oldObject.metadata.?labels[?'topology.cluster.x-k8s.io/pool-name'].value()))
    name: isDroppedByTopology
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard-protection
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchLabels:
        capiguard.io/protect: "true"
  policyName: capiguard-protection
  validationActions:
  - Deny

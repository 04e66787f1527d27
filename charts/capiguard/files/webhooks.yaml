# Code generated from config/default by make generate. DO NOT EDIT.
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
    cert-manager.io/inject-ca-from: capiguard-system/capiguard
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /history
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      oldObject == null ||
      request.requestKind.version != request.kind.version ||
      object.spec.exists(f, !(f in ['replicas']) && object.spec[?f] != oldObject.spec[?f]) ||
      oldObject.spec.exists(f, !(f in object.spec)) ||
      ['capiguard.io/history', 'capiguard.io/revision', 'capiguard.io/bootstrap-history'].exists(a, object.metadata.?annotations[?a] != oldObject.metadata.?annotations[?a]) ||
      !oldObject.metadata.?annotations[?'capiguard.io/history'].orValue('').startsWith('{"v":3,') ||
      object.metadata.annotations.map(a, a in ['capiguard.io/history', 'capiguard.io/bootstrap-history'] ? 0 : size(a) + size(bytes(object.metadata.annotations[a]))).sum() > 12288 ||
      !request.?dryRun.orValue(false) && !oldObject.metadata.?annotations[?'capiguard.io/history'].orValue('').startsWith('{"v":3,"generation":' + string(oldObject.metadata.generation) + ',')
    name: may-change-the-history
  matchPolicy: Equivalent
  name: history.capiguard.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - controlplane.cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - kubeadmcontrolplanes
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinedeployments
  sideEffects: None
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /history
  failurePolicy: Ignore
  matchConditions:
  - expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in
      [''MachineDeployment''])'
    name: is-part-of-no-owner
  - expression: |-
      !request.kind.kind.endsWith('Template') ||
      !object.metadata.?labels[?'topology.cluster.x-k8s.io/owned'].hasValue()
    name: is-no-topologys-template
  - expression: |-
      request.kind.kind != 'Cluster' ||
      object.?spec.?topology.hasValue()
    name: has-a-topology-if-a-cluster
  - expression: |-
      oldObject == null ||
      object.?spec != oldObject.?spec ||
      object.metadata.?annotations != oldObject.metadata.?annotations ||
      !oldObject.metadata.?annotations[?'capiguard.io/history'].orValue('').startsWith('{"v":3,"generation":' + string(oldObject.metadata.generation) + ',')
    name: may-change-the-history
  matchPolicy: Equivalent
  name: core.history.capiguard.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinesets
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - clusterclasses
    - clusters
    - machinehealthchecks
    - machinepools
  - apiGroups:
    - bootstrap.cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - kubeadmconfigtemplates
  - apiGroups:
    - controlplane.cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - kubeadmcontrolplanetemplates
  sideEffects: None
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /history
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      request.kind.group == 'controlplane.cluster.x-k8s.io' ||
      ['Template', 'Cluster', 'ControlPlane', 'MachinePool'].exists(s, request.kind.kind.endsWith(s))
    name: has-a-history
  - expression: '!(request.kind.kind in [''KubeadmConfigTemplate'', ''KubeadmControlPlaneTemplate'',
      ''KubeadmControlPlane'', ''MachineDeployment''])'
    name: is-for-no-other-webhook
  - expression: |-
      !request.kind.kind.endsWith('Template') ||
      !object.metadata.?labels[?'topology.cluster.x-k8s.io/owned'].hasValue()
    name: is-no-topologys-template
  - expression: |-
      oldObject == null ||
      object.?spec != oldObject.?spec ||
      object.metadata.?annotations != oldObject.metadata.?annotations ||
      !oldObject.metadata.?annotations[?'capiguard.io/history'].orValue('').startsWith('{"v":3,"generation":' + string(oldObject.metadata.generation) + ',')
    name: may-change-the-history
  matchPolicy: Equivalent
  name: providers.history.capiguard.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - controlplane.cluster.x-k8s.io
    - bootstrap.cluster.x-k8s.io
    - infrastructure.cluster.x-k8s.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - '*'
  sideEffects: None
  timeoutSeconds: 3
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
    cert-manager.io/inject-ca-from: capiguard-system/capiguard
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /preflight/owners
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      oldObject == null ||
      object.?spec.?kubeadmConfigSpec != oldObject.?spec.?kubeadmConfigSpec ||
      object.?spec.?machineNaming != oldObject.?spec.?machineNaming ||
      object.?spec.?machineTemplate != oldObject.?spec.?machineTemplate ||
      object.?spec.?replicas != oldObject.?spec.?replicas ||
      object.?spec.?rollout.?after != oldObject.?spec.?rollout.?after ||
      object.?spec.?rollout.?strategy != oldObject.?spec.?rollout.?strategy ||
      object.?spec.?selector != oldObject.?spec.?selector ||
      object.?spec.?template != oldObject.?spec.?template ||
      object.?spec.?version != oldObject.?spec.?version ||
      ['cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size', 'cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size'].exists(a, object.?metadata.?annotations[?a] != oldObject.?metadata.?annotations[?a])
    name: changes-a-clone-or-a-count
  matchPolicy: Equivalent
  name: owners.preflight.capiguard.io
  rules:
  - apiGroups:
    - controlplane.cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - kubeadmcontrolplanes
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinedeployments
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /preflight/templates
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      request.kind.kind.endsWith('MachineTemplate') ||
      request.kind.kind.endsWith('ConfigTemplate')
    name: is-a-template-for-machines
  - expression: |-
      oldObject == null ||
      object.?spec.?template != oldObject.?spec.?template
    name: changes-a-clone
  matchPolicy: Equivalent
  name: templates.preflight.capiguard.io
  rules:
  - apiGroups:
    - bootstrap.cluster.x-k8s.io
    - infrastructure.cluster.x-k8s.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - '*'
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /preflight/clusters
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      oldObject == null ||
      object.?spec.?topology != oldObject.?spec.?topology ||
      object.?spec.?controlPlaneRef != oldObject.?spec.?controlPlaneRef ||
      object.?spec.?infrastructureRef != oldObject.?spec.?infrastructureRef ||
      !(object.?metadata.?labels[?'capiguard.io/protect'].orValue('true') in ['true', oldObject.?metadata.?labels[?'capiguard.io/protect'].orValue('false')])
    name: changes-a-topology-or-a-reference
  matchPolicy: Equivalent
  name: clusters.preflight.capiguard.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - clusters
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /preflight/clusterclasses
  failurePolicy: Ignore
  matchPolicy: Equivalent
  name: clusterclasses.preflight.capiguard.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - clusterclasses
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /preflight/owners
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      request.kind.group != 'controlplane.cluster.x-k8s.io' ||
      request.kind.group == 'controlplane.cluster.x-k8s.io' && !(request.kind.kind in ['KubeadmControlPlane', 'MachineDeployment']) &&
      (object.?spec.?machineTemplate.?spec.?infrastructureRef.hasValue() || object.?spec.?machineTemplate.?infrastructureRef.hasValue() || object.?spec.?infrastructureTemplate.hasValue())
    name: is-an-owner
  - expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in
      [''MachineDeployment''])'
    name: is-part-of-no-owner
  - expression: |-
      oldObject == null ||
      object.?spec != oldObject.?spec ||
      ['cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size', 'cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size'].exists(a, object.?metadata.?annotations[?a] != oldObject.?metadata.?annotations[?a])
    name: changes-the-spec
  matchPolicy: Equivalent
  name: others.preflight.capiguard.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinesets
  - apiGroups:
    - controlplane.cluster.x-k8s.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - '*'
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /consistency
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      oldObject == null ||
      object.?spec.?selector != oldObject.?spec.?selector ||
      object.?spec.?template != oldObject.?spec.?template ||
      object.?spec.?failureDomains != oldObject.?spec.?failureDomains ||
      object.?spec.?replicas != oldObject.?spec.?replicas ||
      object.?spec.?checks.?nodeStartupTimeoutSeconds != oldObject.?spec.?checks.?nodeStartupTimeoutSeconds ||
      ['cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size', 'cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size'].exists(a, object.?metadata.?annotations[?a] != oldObject.?metadata.?annotations[?a])
    name: changes-what-a-rule-reads
  matchPolicy: Equivalent
  name: consistency.capiguard.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - CREATE
    - UPDATE
    resources:
    - machinehealthchecks
    - machinepools
  sideEffects: None
  timeoutSeconds: 5
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: capiguard
      namespace: capiguard-system
      path: /consistency/deletions
  failurePolicy: Ignore
  matchConditions:
  - expression: |-
      request.kind.group == 'cluster.x-k8s.io' ||
      request.kind.group == 'controlplane.cluster.x-k8s.io' ||
      ['Template', 'Cluster', 'ControlPlane', 'MachinePool'].exists(s, request.kind.kind.endsWith(s))
    name: has-a-history
  - expression: '!(request.userInfo.?username.orValue('''') in [''system:serviceaccount:kube-system:namespace-controller'',
      ''system:kube-controller-manager''])'
    name: is-not-with-its-namespace
  - expression: |-
      request.kind.kind == 'Cluster' ||
      !request.userInfo.?username.orValue('').matches('^system:(kube-controller-manager$|serviceaccount:kube-system:|serviceaccount:.*-(manager|controller)$)') ||
      request.kind.kind != 'MachineSet' && !oldObject.metadata.?labels[?'topology.cluster.x-k8s.io/owned'].hasValue() ||
      request.kind.kind == 'MachineSet' && !oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MachineDeployment')
    name: is-no-routine-of-cluster-api
  matchPolicy: Equivalent
  name: deletions.consistency.capiguard.io
  rules:
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - DELETE
    resources:
    - machinedeployments
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - DELETE
    resources:
    - machinesets
  - apiGroups:
    - cluster.x-k8s.io
    apiVersions:
    - v1beta2
    operations:
    - DELETE
    resources:
    - clusterclasses
    - clusters
    - machinehealthchecks
    - machinepools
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
  sideEffects: NoneOnDryRun
  timeoutSeconds: 1

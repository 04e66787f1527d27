# Code generated from internal/install/shipped by make generate. DO NOT EDIT.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capiguard-dry-run-only
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: |-
      request.userInfo.?username.orValue('') == "system:serviceaccount:capiguard-system:capiguard" && request.?subResource.orValue('') != 'status' ||
      request.userInfo.?groups.orValue([]).exists(group, group in ['system:serviceaccounts:capiguard-ci', 'capiguard:ci'])
    name: is-our-account-or-one-for-ci
  matchConstraints:
    resourceRules:
    - apiGroups:
      - cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - clusterclasses
      - clusters
      - machinedeployments
      - machinedrainrules
      - machinehealthchecks
      - machinepools
      - machines
      - machinesets
    - apiGroups:
      - controlplane.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - '*'
    - apiGroups:
      - bootstrap.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - '*'
    - apiGroups:
      - infrastructure.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - '*'
    - apiGroups:
      - cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - clusterclasses
      - clusters
      - machinedeployments
      - machinedrainrules
      - machinehealthchecks
      - machinepools
      - machinesets
    - apiGroups:
      - addons.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - clusterresourcesets
    - apiGroups:
      - addons.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - clusterresourcesets
    - apiGroups:
      - controlplane.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - '*/*'
    - apiGroups:
      - infrastructure.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - '*/*'
    - apiGroups:
      - bootstrap.cluster.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - eksconfigtemplates
      - k0sworkerconfigtemplates
      - kthreesconfigtemplates
      - kubeadmconfigtemplates
      - rke2configtemplates
      - talosconfigtemplates
  validations:
  - expression: request.?dryRun.orValue(false)
    message: this account may only dry-run
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: capiguard-dry-run-only
spec:
  policyName: capiguard-dry-run-only
  validationActions:
  - Deny

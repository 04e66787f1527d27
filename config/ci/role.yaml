# Code generated from internal/install/shipped by make generate. DO NOT EDIT.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capiguard-check
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - resourcequotas
  verbs:
  - get
  - list
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingadmissionpolicies
  - validatingwebhookconfigurations
  verbs:
  - get
  - list
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - clusterclasses
  - clusters
  - machinedrainrules
  - machinehealthchecks
  - machinepools
  verbs:
  - create
  - get
  - list
  - patch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machines
  verbs:
  - create
  - list
- apiGroups:
  - addons.cluster.x-k8s.io
  resources:
  - clusterresourcesets
  verbs:
  - create
  - get
  - list
  - patch
- apiGroups:
  - controlplane.cluster.x-k8s.io
  - infrastructure.cluster.x-k8s.io
  resources:
  - '*'
  verbs:
  - create
  - get
  - list
  - patch
- apiGroups:
  - bootstrap.cluster.x-k8s.io
  resources:
  - '*'
  verbs:
  - create
- apiGroups:
  - bootstrap.cluster.x-k8s.io
  resources:
  - eksconfigtemplates
  - k0sworkerconfigtemplates
  - kthreesconfigtemplates
  - kubeadmconfigtemplates
  - rke2configtemplates
  - talosconfigtemplates
  verbs:
  - get
  - list
  - patch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machinedeployments
  verbs:
  - create
  - get
  - list
  - patch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machinesets
  verbs:
  - create
  - get
  - list
  - patch

apiVersion: v1
kind: Namespace
metadata:
  name: capiguard-ci
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: check
  namespace: capiguard-ci
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capiguard-check
rules:
  - apiGroups: [""]
    resources: [namespaces, resourcequotas]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [get, list]
  # The policy capiguard-dry-run-only keeps these writes to dry runs, for the subjects below and no others.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, clusterclasses, machinedeployments, machinedrainrules, machinehealthchecks, machinepools, machinesets]
    verbs: [create, get, list, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [create, list]
  - apiGroups: [addons.cluster.x-k8s.io]
    resources: [clusterresourcesets]
    verbs: [create, get, list, patch]
  - apiGroups: [controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [create, get, list, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [create]
  # Templates only: a KubeadmConfig holds a token that joins a node to its cluster, and even a dry-run patch returns the object.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigtemplates, k0sworkerconfigtemplates, kthreesconfigtemplates, kubeadmconfigtemplates, rke2configtemplates, talosconfigtemplates]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capiguard-check
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capiguard-check}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:capiguard-ci"}
  # For identities from outside the cluster, such as a CI system's OIDC tokens.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "capiguard:ci"}

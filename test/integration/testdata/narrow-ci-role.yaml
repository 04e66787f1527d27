# A role that can read and create clones, and cannot dry-run the input's own objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capiguard-check-narrow
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, clusterclasses, machinedeployments, machinesets]
    verbs: [get, list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [get, list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [create, list]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [create, get, list]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [create]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [kubeadmconfigtemplates]
    verbs: [get, list]

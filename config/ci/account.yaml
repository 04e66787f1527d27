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
kind: ClusterRoleBinding
metadata:
  name: capiguard-check
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capiguard-check}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:capiguard-ci"}
  # For identities from outside the cluster, such as a CI system's OIDC tokens.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "capiguard:ci"}

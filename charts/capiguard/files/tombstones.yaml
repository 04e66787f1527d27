# Code generated from config/default by make generate. DO NOT EDIT.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard-tombstones
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - capiguard.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - tombstones
    - apiGroups:
      - capiguard.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - tombstones
  validations:
  - expression: 'oldObject == null ? request.userInfo.?username.orValue('''') == "system:serviceaccount:capiguard-system:capiguard"
      : object.spec == oldObject.spec'
    message: only capiguard's server may write a tombstone
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard-tombstones
spec:
  policyName: capiguard-tombstones
  validationActions:
  - Deny
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: capiguard
  name: tombstones.capiguard.io
spec:
  group: capiguard.io
  names:
    kind: Tombstone
    plural: tombstones
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.object.kind
      name: Kind
      type: string
    - jsonPath: .spec.object.metadata.name
      name: Object
      type: string
    - jsonPath: .spec.deletedBy
      name: User
      type: string
    - jsonPath: .spec.deletedAt
      name: Deleted
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A deleted object of Cluster API, which kubectl capiguard shows
          and can create again.
        properties:
          spec:
            properties:
              deletedAt:
                format: date-time
                type: string
              deletedBy:
                type: string
              object:
                description: The deleted object and its history, with a seal in place
                  of each secret.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
            required:
            - deletedAt
            - object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true

apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: noinstancetype
spec:
  crd:
    spec:
      names: {kind: NoInstanceType}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package noinstancetype

        violation[{"msg": msg}] {
          input.review.object.spec.instanceType == "p5.48xlarge"
          msg := sprintf("the instance type %v needs approval", [input.review.object.spec.instanceType])
        }

        # By this, a test sees that the API server calls the webhook.
        violation[{"msg": "canary"}] {
          input.review.kind.kind == "ConfigMap"
        }

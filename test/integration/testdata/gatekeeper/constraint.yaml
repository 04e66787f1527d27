apiVersion: constraints.gatekeeper.sh/v1beta1
kind: NoInstanceType
metadata:
  name: no-large-gpus
spec:
  enforcementAction: deny

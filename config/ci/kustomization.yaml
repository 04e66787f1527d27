# What "kubectl capiguard check" needs in CI. It works without our server.
resources:
  - ../dry-run-only
  - account.yaml
  - role.yaml

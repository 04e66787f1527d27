# The plugin's archives. The server ships as an image: see make image.
version: 2
project_name: capiguard

builds:
  - main: ./cmd/kubectl-capiguard
    binary: kubectl-capiguard
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    # As in .ko.yaml, so that the two share Go's build cache.
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags:
      - -s -w -X github.com/capiguard/capiguard/internal/install/version.release=v{{.Version}}
    mod_timestamp: "{{.CommitTimestamp}}"

archives:
  - name_template: kubectl-capiguard_v{{.Version}}_{{.Os}}_{{.Arch}}
    formats: [tar.gz]
    files: [LICENSE, README.md]

checksum:
  name_template: checksums.txt

snapshot:
  version_template: '{{trimprefix .Env.VERSION "v"}}'

release:
  github: {owner: capiguard, name: capiguard}
  draft: true

krews:
  - name: capiguard
    repository: {owner: capiguard, name: krew-index}
    skip_upload: true
    homepage: https://github.com/capiguard/capiguard
    url_template: https://github.com/capiguard/capiguard/releases/download/v{{.Version}}/{{.ArtifactName}}
    short_description: Preflight, history and status for Cluster API
    description: |
      Finds out by dry runs whether Cluster API could create the machines that
      your files describe, lists and undoes changes to MachineDeployments and
      KubeadmControlPlanes, and shows whether a cluster has converged.
    caveats: |
      history, diff and undo need capiguard's server in the management cluster.
      For shell completion, link kubectl_complete-capiguard to kubectl-capiguard on your PATH.

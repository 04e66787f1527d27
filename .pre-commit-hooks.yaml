- id: capiguard
  name: capiguard
  description: Check a commit's change to Cluster API manifests, with no cluster
  language: golang
  entry: kubectl-capiguard check --offline --base HEAD
  args: [-f, clusters, -R]
  pass_filenames: false
  # Without this, pre-commit skips a commit that only deletes files.
  always_run: true

# Use make image, which supplies the base image and VERSION.
builds:
  - id: webhook
    main: ./cmd/webhook
    # As in .goreleaser.yaml, so that the two share Go's build cache. ko adds -trimpath itself.
    env: [CGO_ENABLED=0]
    ldflags:
      - -s -w -X github.com/capiguard/capiguard/internal/install/version.release={{.Env.VERSION}}

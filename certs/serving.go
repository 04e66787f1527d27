package certs

import (
	"fmt"
	"path/filepath"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
)

// The names of the files in a certificate folder, as cert-manager writes them into a Secret.
const certFile, keyFile, caFile = "tls.crt", "tls.key", "ca.crt"

// Serving is a certificate that follows its files once it is started. While they do not
// hold a matching pair, as in the middle of a renewal, the last good pair serves.
type Serving struct{ *certwatcher.CertWatcher }

// Load reads tls.crt and tls.key from dir.
func Load(dir string) (*Serving, error) {
	watcher, err := certwatcher.New(filepath.Join(dir, certFile), filepath.Join(dir, keyFile))
	if err != nil {
		return nil, fmt.Errorf("loading the serving certificate from %s: %w", dir, err)
	}
	return &Serving{watcher}, nil
}

// Expiry is when the certificate in use stops being valid.
func (s *Serving) Expiry() time.Time {
	pair, _ := s.GetCertificate(nil) // It never fails once Load has succeeded.
	return pair.Leaf.NotAfter
}

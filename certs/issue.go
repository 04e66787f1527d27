package certs

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Issue writes a self-signed certificate for hosts, which are DNS names or IP
// addresses, into dir as tls.crt, tls.key and ca.crt. It is for local runs: in
// a cluster, cert-manager issues and renews the pair.
func Issue(dir string, validFor time.Duration, hosts ...string) error {
	if len(hosts) == 0 {
		return errors.New("a certificate needs at least one host")
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "capiguard"}, NotBefore: time.Now(), NotAfter: time.Now().Add(validFor),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	signed, errCert := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyPEM, errKey := keyutil.MarshalPrivateKeyToPEM(key)
	if err := cmp.Or(errCert, errKey, os.MkdirAll(dir, 0o700)); err != nil {
		return fmt.Errorf("issuing a certificate: %w", err)
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	return errors.Join(
		os.WriteFile(filepath.Join(dir, keyFile), keyPEM, 0o600),
		os.WriteFile(filepath.Join(dir, certFile), certPEM, 0o600),
		os.WriteFile(filepath.Join(dir, caFile), certPEM, 0o600),
	)
}

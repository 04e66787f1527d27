package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// injectedCAs gives the bundle that each of our webhooks is verified with.
func injectedCAs(ctx context.Context) (map[string]string, error) {
	bundles := map[string]string{}
	for _, kind := range webhookConfigurations {
		webhooks, err := installedWebhooks(ctx, kind)
		if err != nil {
			return nil, err
		}
		for _, webhook := range webhooks {
			bundles[webhook.Name] = string(webhook.ClientConfig.CABundle)
		}
	}
	return bundles, nil
}

// handshake connects as an API server with no open connection would, and gives the certificate that it is shown.
func handshake(port proc.Port, bundle string) (*x509.Certificate, error) {
	roots, err := certutil.NewPoolFromBytes([]byte(bundle))
	if err != nil {
		return nil, err
	}
	connection, err := tls.Dial("tcp", port.Address(), &tls.Config{RootCAs: roots, ServerName: "capiguard.capiguard-system.svc"})
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	return connection.ConnectionState().PeerCertificates[0], nil
}

// skippedCalls is how often the API server has failed open on our webhooks.
func (s installer) skippedCalls() int {
	return int(must(env.APIServerMetric(s.t.Context(), "apiserver_admission_webhook_fail_open_count{", "capiguard.io")))
}

// renew does what cmctl renew does.
func (s installer) renew(name string, revision int) {
	s.t.Helper()
	require.NoError(s.t, env.Client.Status().Patch(s.t.Context(), certificateNamed(name), client.RawPatch(types.JSONPatchType,
		[]byte(`[{"op": "add", "path": "/status/conditions/-", "value": {"type": "Issuing", "status": "True",
			"reason": "ManuallyTriggered"}}]`))))
	s.awaitIssued(name, revision)
}

// applyRound applies a faulty and a sound change, and fails unless each was checked.
func (s installer) applyRound(round int, port proc.Port) error {
	apply := func(patch string) (*unstructured.Unstructured, error) {
		object := copyOf(md, "streamed", patch, "metadata: {namespace: "+s.ns+"}")
		return object, env.Client.Apply(s.t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("stream"))
	}
	if _, err := apply(unbilledMD); err == nil || !strings.Contains(err.Error(), "preflight.capiguard.io") {
		return errors.Join(errors.New("a fault was not refused"), err)
	}
	sound, err := apply(tier(fmt.Sprint(round)))
	if revision := sound.GetAnnotations()[history.RevisionAnnotation]; err != nil || revision != fmt.Sprint(round) {
		return errors.Join(fmt.Errorf("a change left the revision at %q", revision), err)
	}
	// The API server keeps its connections, which would hide a certificate that it cannot verify.
	bundles, err := injectedCAs(s.t.Context())
	for _, bundle := range bundles {
		_, failure := handshake(port, bundle)
		err = errors.Join(err, failure)
	}
	return err
}

func TestNoApplyGoesUncheckedWhileCertManagerRenews(t *testing.T) {
	long(t)
	s := withoutCapiguard(t)
	s.startCertManager()
	s.make("deploy").exits(0)
	pod := s.startPod()
	s.awaitWebhooks()
	port, skipped := must(pod.Port(intstr.FromString("webhook"))), s.skippedCalls()
	firstCA := string(s.secret("capiguard-ca").Data["tls.crt"])

	const maxRounds = 5000
	var rounds atomic.Int64
	var stream sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer stream.Wait()
	defer cancel()
	stream.Go(func() {
		for round := 1; round <= maxRounds && ctx.Err() == nil; round++ {
			if err := s.applyRound(round, port); err != nil {
				t.Errorf("round %d: %v", round, err)
				return
			}
			rounds.Add(1)
		}
	})
	goOn := func() {
		goal := rounds.Load() + 5
		s.eventually("the stream has gone on", func(c *assert.CollectT) { assert.True(c, rounds.Load() >= goal || t.Failed()) })
		require.False(t, t.Failed())
	}
	// A kubelet takes a minute or so to update a volume. The stream also runs in that window.
	renewServing := func(revision int) {
		before := must(handshake(port, firstCA))
		s.renew("capiguard", revision)
		secret := s.secret("capiguard-tls")
		s.eventually("the CA is injected", func(c *assert.CollectT) {
			for _, bundle := range must(injectedCAs(t.Context())) {
				assert.Contains(c, bundle, string(secret.Data["ca.crt"]))
			}
		})
		goOn()
		require.NoError(t, pod.SyncVolume(t.Context()))
		renewed := must(certutil.ParseCertsPEM(secret.Data["tls.crt"]))[0]
		assert.NotEqual(t, before.RawSubjectPublicKeyInfo, renewed.RawSubjectPublicKeyInfo)
		// An API server that has not yet seen a renewed CA must trust it too.
		s.eventually("the renewed certificate serves", func(c *assert.CollectT) {
			served, err := handshake(port, firstCA)
			require.NoError(c, err)
			assert.Equal(c, renewed.SerialNumber, served.SerialNumber)
		})
		goOn()
	}

	goOn()
	renewServing(2)
	s.renew("capiguard-ca", 2)
	goOn()
	renewServing(3)
	assert.NotEqual(t, firstCA, string(s.secret("capiguard-tls").Data["ca.crt"]), "the renewed CA has signed")

	cancel()
	stream.Wait()
	assert.Equal(t, skipped, s.skippedCalls(), "the API server skipped no call")
	t.Logf("%d applies", 2*rounds.Load())
}

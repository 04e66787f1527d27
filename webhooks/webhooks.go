// Package webhooks holds the admission handlers. They turn requests into calls
// on the packages history, preflight, consistency and policy. They refuse a write only
// for something that Cluster API would be denied, or for a selector that runs away.
package webhooks

import (
	"net/http"

	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/server/metrics"
	"github.com/capiguard/capiguard/preflight"
)

// Options are what the handlers need from the server.
type Options struct {
	// Client writes a refused template's condition, and dry-runs what a topology renders.
	Client client.Client
	// Cache may lag, and Live does not.
	Cache   fleet.CachedView
	Live    fleet.View
	Checker *preflight.Checker
	Metrics *metrics.Metrics

	// Mode applies where neither an object nor its namespace sets one.
	Mode policy.Mode
	// GitOpsManagers are the field managers whose dry runs are not judged.
	GitOpsManagers []string
	// KeepRevisions is the length of a history.
	KeepRevisions int
	// Stretch is for tests.
	Stretch Stretch
	// Self is what "kubectl capiguard doctor" is told.
	Self ping.Server
}

// deletionPath is the only webhook path that gets reviews of a DELETE, and it gets no others.
const deletionPath = "/consistency/deletions"

// Handlers returns the handler for each path.
func Handlers(options Options) map[string]http.Handler {
	g := &guard{options, &updates{live: options.Live, attempts: cache.NewExpiring()}}
	handlers := map[string]http.Handler{}
	for path, handle := range map[string]handler{
		"/history":                  g.history,
		"/history/others":           g.history,
		"/preflight/others":         g.owner,
		"/preflight/owners":         g.owner,
		"/preflight/templates":      g.template,
		"/preflight/clusters":       g.cluster,
		"/preflight/clusterclasses": g.class,
		"/consistency":              g.consistency,
		deletionPath:                g.deletion,
	} {
		handlers[path] = &failOpen{path: path, handle: g.pingable(path, handle), answers: options.Metrics.Answers, stretch: options.Stretch}
	}
	return handlers
}

type guard struct {
	Options
	updates *updates
}

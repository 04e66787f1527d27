// Package webhooks holds the admission handlers. They turn requests into calls
// on the packages history, preflight, rules and policy. They refuse a write only
// for something that Cluster API would be denied, or for a selector that runs away.
package webhooks

import (
	"context"
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/server/metrics"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// Options are what the handlers need from the server.
type Options struct {
	// Client writes a refused template's condition, and dry-runs what a topology renders.
	Client client.Client
	// Cache may lag, and Live does not.
	Cache   Cache
	Live    View
	Checker *preflight.Checker
	Metrics *metrics.Metrics

	// Mode applies where neither an object nor its namespace sets one.
	Mode policy.Mode
	// GitOpsManagers are the field managers whose dry runs are not judged.
	GitOpsManagers []string
	// KeepRevisions is the length of a history.
	KeepRevisions int
	// ExpectDeletion is that of the keeper of tombstones.
	ExpectDeletion func(ctx context.Context, object *unstructured.Unstructured, user string) error
	// Stretch is for tests.
	Stretch Stretch
	// Self is what "kubectl capiguard doctor" is told.
	Self ping.Server
}

// View answers questions about a fleet. [fleet.Live] implements it.
type View interface {
	client.Reader
	ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error)
	OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*fleet.Owner, error)
}

// Cache is a View that also serves the consistency rules. [fleet.Cache] implements it.
type Cache interface {
	View
	Objects(live client.Reader, freshReads int) graph.Reader
}

// deletionPath is the only webhook path that gets reviews of a DELETE, and it gets no others.
const deletionPath = "/consistency/deletions"

// Handlers returns the handler for each path. Validating paths share one, and differ in the metrics and in a reply to doctor.
func Handlers(options Options) map[string]http.Handler {
	g := &guard{options, &updates{live: options.Live, attempts: cache.NewExpiring()}}
	handlers := map[string]http.Handler{}
	for path, handle := range map[string]handler{
		"/history":                  g.history,
		"/preflight/owners":         g.validate,
		"/preflight/templates":      g.validate,
		"/preflight/clusters":       g.validate,
		"/preflight/clusterclasses": g.validate,
		"/consistency":              g.validate,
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

// maxFailure keeps a reply under the 4,096 characters from which the API server cuts warnings.
const maxFailure = 300

// pingable adds a reply to the answer for a dry run that asks for one. The
// handler still runs, so the reply vouches for it and not just for the port.
func (g *guard) pingable(path string, handle handler) handler {
	return func(ctx context.Context, r admission.Request) (admission.Response, error) {
		response, err := handle(ctx, r)
		if !asksForReply(r) {
			return response, err
		}
		reply := ping.Reply{Path: path, Server: g.Self}
		if err != nil {
			response, reply.Failure = answer{}.response(r), text.Clip(text.Line(err.Error()), maxFailure)
		}
		// The reply replaces all other warnings, since the API server cuts each short when there are many.
		response.Warnings = []string{warningPrefix + reply.Warning()}
		return response, nil
	}
}

func asksForReply(r admission.Request) bool {
	if !isDryRun(r) {
		return false
	}
	var deletion metav1.DeleteOptions
	_ = json.Unmarshal(r.Options.Raw, &deletion) // A request may have no options.
	return namedManager(r) == ping.Manager || ptr.Deref(deletion.GracePeriodSeconds, 0) == ping.GracePeriod
}

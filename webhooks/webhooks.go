// Package webhooks holds the admission handlers. They turn requests into calls
// on the packages history, preflight and policy, and refuse a write only for a clone
// that is Denied.
package webhooks

import (
	"net/http"

	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/server/metrics"
	"github.com/capiguard/capiguard/preflight"
)

// Options are what the handlers need from the server.
type Options struct {
	// Client writes a refused template's condition.
	Client client.Client
	// Cache may lag, and Live does not.
	Cache, Live fleet.View
	Checker     *preflight.Checker
	Metrics     *metrics.Metrics

	// Mode applies where neither an object nor its namespace sets one.
	Mode Mode
	// GitOpsManagers are the field managers whose dry runs are not judged.
	GitOpsManagers []string
	// KeepRevisions is the length of a history.
	KeepRevisions int
	// Self is what "kubectl capiguard doctor" is told.
	Self ping.Server
}

// The mutating configuration's name must sort after Cluster API's "capi-" ones,
// so that we see their defaults.
//
// +kubebuilder:webhookconfiguration:mutating=true,name=capiguard
// +kubebuilder:webhookconfiguration:mutating=false,name=capiguard

// +kubebuilder:webhook:name=history.capiguard.io,path=/history,mutating=true,reinvocationPolicy=IfNeeded,groups=cluster.x-k8s.io;controlplane.cluster.x-k8s.io,versions=v1beta2,resources=machinedeployments;kubeadmcontrolplanes,verbs=create;update,matchPolicy=Equivalent,failurePolicy=ignore,sideEffects=None,timeoutSeconds=3,admissionReviewVersions=v1,serviceName=capiguard,serviceNamespace=capiguard-system
// +kubebuilder:webhook:name=owners.preflight.capiguard.io,path=/preflight/owners,mutating=false,groups=cluster.x-k8s.io;controlplane.cluster.x-k8s.io,versions=v1beta2,resources=machinedeployments;kubeadmcontrolplanes,verbs=create;update,matchPolicy=Equivalent,failurePolicy=ignore,sideEffects=None,timeoutSeconds=5,admissionReviewVersions=v1,serviceName=capiguard,serviceNamespace=capiguard-system
// +kubebuilder:webhook:name=templates.preflight.capiguard.io,path=/preflight/templates,mutating=false,groups=infrastructure.cluster.x-k8s.io;bootstrap.cluster.x-k8s.io,versions=*,resources=*,verbs=create;update,matchPolicy=Equivalent,failurePolicy=ignore,sideEffects=NoneOnDryRun,timeoutSeconds=5,admissionReviewVersions=v1,serviceName=capiguard,serviceNamespace=capiguard-system
// +kubebuilder:webhook:name=clusters.preflight.capiguard.io,path=/preflight/clusters,mutating=false,groups=cluster.x-k8s.io,versions=v1beta2,resources=clusters,verbs=create;update,matchPolicy=Equivalent,failurePolicy=ignore,sideEffects=None,timeoutSeconds=5,admissionReviewVersions=v1,serviceName=capiguard,serviceNamespace=capiguard-system
// +kubebuilder:webhook:name=clusterclasses.preflight.capiguard.io,path=/preflight/clusterclasses,mutating=false,groups=cluster.x-k8s.io,versions=v1beta2,resources=clusterclasses,verbs=create;update,matchPolicy=Equivalent,failurePolicy=ignore,sideEffects=None,timeoutSeconds=5,admissionReviewVersions=v1,serviceName=capiguard,serviceNamespace=capiguard-system

// Handlers returns the handler for each path.
func Handlers(options Options) map[string]http.Handler {
	g := &guard{options, &updates{live: options.Live, attempts: cache.NewExpiring()}}
	handlers := map[string]http.Handler{}
	for path, handle := range map[string]handler{
		"/history":                  g.history,
		"/preflight/owners":         g.owner,
		"/preflight/templates":      g.template,
		"/preflight/clusters":       g.cluster,
		"/preflight/clusterclasses": g.class,
	} {
		handlers[path] = &failOpen{path: path, handle: g.pingable(path, handle), answers: options.Metrics.Answers}
	}
	return handlers
}

type guard struct {
	Options
	updates *updates
}

// Package shipped describes the webhooks, rights and policy that an install
// has, for a given list of kinds. "make generate" writes config/ and the chart's
// files from it, and doctor compares a cluster with it.
package shipped

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
)

// ProviderGroups are the API groups of most providers. The chart adds others to each rule that has the last of these.
var ProviderGroups = []string{"bootstrap.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"}

// The webhooks whose rules match whole API groups, and whose match conditions pick the kinds.
const (
	TemplateWebhook        = "templates.preflight.capiguard.io"
	ProviderHistoryWebhook = "providers.history.capiguard.io"
	DeletionWebhook        = "deletions.consistency.capiguard.io"
)

type conditions = []admissionv1.MatchCondition

// Webhook is what differs between our webhooks. All fail open.
type Webhook struct {
	Name, Path string
	Mutating   bool
	// HasSideEffects is for one that writes to the API server, other than in a dry run.
	HasSideEffects bool
	// OnDelete is for one that sees deletions. The others see creations and updates.
	OnDelete bool
	Rules    []admissionv1.Rule
	// Conditions spare the calls whose answer would be to change nothing and say nothing.
	Conditions conditions
}

// Webhooks returns all of ours. To add one, list it here and give it a handler in the package webhooks.
func Webhooks(owners []*kinds.Kind) []Webhook {
	// Match conditions apply to all of a webhook's rules, so kinds that need other conditions have another webhook.
	owners, parts := split(owners)
	return []Webhook{{
		Name: "history.capiguard.io", Path: "/history", Mutating: true,
		Rules:      ownerRules(owners, kinds.Tracked),
		Conditions: conditions{mayChangeHistory(owners)},
	}, {
		Name: "owners.preflight.capiguard.io", Path: "/preflight/owners",
		Rules:      ownerRules(owners, kinds.Cloned),
		Conditions: conditions{orAutoscaling(createsOrChanges("changes-a-clone-or-a-count", judgedFields(owners)...))},
	}, {
		Name: TemplateWebhook, Path: "/preflight/templates", HasSideEffects: true,
		Rules: []admissionv1.Rule{anyIn(ProviderGroups...)},
		Conditions: conditions{
			// This also keeps our own probes from coming back to us.
			anyOf("is-a-template-for-machines", "request.kind.kind.endsWith('MachineTemplate')", "request.kind.kind.endsWith('ConfigTemplate')"),
			createsOrChanges("changes-a-clone", "spec.template"),
		},
	}, {
		Name: "clusters.preflight.capiguard.io", Path: "/preflight/clusters",
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "clusters")},
		Conditions: conditions{
			createsOrChanges("changes-a-topology-or-a-reference", "spec.topology", "spec.controlPlaneRef", "spec.infrastructureRef"),
		},
	}, {
		Name: "clusterclasses.preflight.capiguard.io", Path: "/preflight/clusterclasses",
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "clusterclasses")},
	}, {
		Name: "core.history.capiguard.io", Path: "/history", Mutating: true,
		Rules: append(ownerRules(parts, kinds.Tracked), ruleFor(clusterv1.GroupVersion, "clusterclasses", "clusters"),
			ruleFor(bootstrapv1.GroupVersion, "kubeadmconfigtemplates"),
			ruleFor(kinds.KubeadmControlPlane.GroupVersion(), "kubeadmcontrolplanetemplates")),
		Conditions: conditions{
			standsAlone(parts), isNoCopy,
			anyOf("has-a-topology-if-a-cluster", "request.kind.kind != 'Cluster'", "object.?spec.?topology.hasValue()"),
			mayChangeOtherHistory,
		},
	}, {
		// Each of these is recorded in the version that it is written in.
		Name: ProviderHistoryWebhook, Path: "/history", Mutating: true,
		Rules: []admissionv1.Rule{anyIn(append([]string{kinds.ControlPlaneGroup}, ProviderGroups...)...)},
		Conditions: conditions{
			anyOf("is-a-template-or-a-control-plane",
				"request.kind.kind.endsWith('Template') && !(request.kind.kind in "+celList("KubeadmConfigTemplate", "KubeadmControlPlaneTemplate")+")",
				isOtherControlPlane(owners)),
			isNoCopy, mayChangeOtherHistory,
		},
	}, {
		Name: "others.preflight.capiguard.io", Path: "/preflight/owners",
		Rules: append(ownerRules(parts, kinds.Cloned), anyIn(kinds.ControlPlaneGroup)),
		Conditions: conditions{
			anyOf("is-an-owner", "request.kind.group != '"+kinds.ControlPlaneGroup+"'", isOtherControlPlane(owners)),
			standsAlone(parts), orAutoscaling(createsOrChanges("changes-the-spec", "spec")),
		},
	}, {
		Name: "consistency.capiguard.io", Path: "/consistency",
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "machinehealthchecks", "machinepools")},
		Conditions: conditions{orAutoscaling(createsOrChanges("changes-what-a-rule-reads",
			"spec.selector", "spec.template", "spec.failureDomains", "spec.replicas", "spec.checks.nodeStartupTimeoutSeconds"))},
	}, {
		Name: DeletionWebhook, Path: "/consistency/deletions", OnDelete: true,
		Rules: []admissionv1.Rule{anyIn(append([]string{kinds.ControlPlaneGroup}, ProviderGroups...)...)},
		Conditions: conditions{
			anyOf("is-a-template", "request.kind.kind.endsWith('Template')"),
			anyOf("is-not-by-a-controller", "!request.userInfo.?username.orValue('').matches('"+Controllers+"')"),
		},
	}}
}

// Controllers matches the user names of Kubernetes' own, and those that Cluster API, its providers and GitOps tools give theirs.
// None reads a warning.
const Controllers = "^system:(kube-controller-manager$|serviceaccount:kube-system:|serviceaccount:.*-(manager|controller)$)"

func ruleFor(version schema.GroupVersion, resources ...string) admissionv1.Rule {
	return admissionv1.Rule{APIGroups: []string{version.Group}, APIVersions: []string{version.Version}, Resources: resources}
}

func anyIn(groups ...string) admissionv1.Rule {
	return admissionv1.Rule{APIGroups: groups, APIVersions: []string{"*"}, Resources: []string{"*"}}
}

// split takes out the kinds whose objects can be part of another owner.
func split(all []*kinds.Kind) (owners, parts []*kinds.Kind) {
	for _, kind := range all {
		if kind.PartOf == nil {
			owners = append(owners, kind)
		} else {
			parts = append(parts, kind)
		}
	}
	return owners, parts
}

// ownerRules match each kind that has a field with a trait.
func ownerRules(owners []*kinds.Kind, trait kinds.Trait) (rules []admissionv1.Rule) {
	for _, kind := range owners {
		if len(kind.With(trait)) > 0 {
			rules = append(rules, ruleFor(kind.GroupVersion(), kind.Resource))
		}
	}
	return rules
}

// judgedFields are those that end up in a clone, or that a consistency rule reads.
func judgedFields(owners []*kinds.Kind) []kinds.Path {
	paths := sets.New[kinds.Path]()
	for _, kind := range owners {
		paths.Insert(kind.With(kinds.Cloned)...).Insert(kind.Replicas, kind.Selector, kind.RolloutAfter, kind.RolloutStrategy)
	}
	return sets.List(paths.Delete(""))
}

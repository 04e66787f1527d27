// Package shipped describes the webhooks, rights and policy that an install
// has, for a given list of kinds. "make generate" writes config/ and the chart's
// files from it, and doctor compares a cluster with it.
package shipped

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// The webhooks whose rules match whole API groups, and whose match conditions pick the kinds.
const (
	TemplateWebhook        = "templates.preflight.capiguard.io"
	ProviderHistoryWebhook = "providers.history.capiguard.io"
	DeletionWebhook        = "deletions.consistency.capiguard.io"
)

// NamespaceController is the user who empties a namespace that is being deleted.
const NamespaceController = "system:serviceaccount:kube-system:namespace-controller"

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
	deleted := append(ownerRules(owners, kinds.Tracked), ruleFor(clusterv1.GroupVersion, otherCoreResources...))
	deleted = slices.DeleteFunc(deleted, func(rule admissionv1.Rule) bool { return rule.APIGroups[0] == kinds.ControlPlaneGroup })
	owners, parts := split(owners)
	recordedElsewhere := []string{"KubeadmConfigTemplate", "KubeadmControlPlaneTemplate"}
	for _, kind := range owners {
		recordedElsewhere = append(recordedElsewhere, kind.Kind)
	}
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
		Rules: []admissionv1.Rule{anyIn(kinds.ProviderGroups...)},
		Conditions: conditions{
			// This also keeps our own probes from coming back to us.
			anyOf("is-a-template-for-machines", "request.kind.kind.endsWith('MachineTemplate')", "request.kind.kind.endsWith('ConfigTemplate')"),
			createsOrChanges("changes-a-clone", "spec.template"),
		},
	}, {
		Name: "clusters.preflight.capiguard.io", Path: "/preflight/clusters",
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "clusters")},
		Conditions: conditions{
			orProtection(createsOrChanges("changes-a-topology-or-a-reference", "spec.topology", "spec.controlPlaneRef", "spec.infrastructureRef")),
		},
	}, {
		Name: "clusterclasses.preflight.capiguard.io", Path: "/preflight/clusterclasses",
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "clusterclasses")},
	}, {
		Name: "core.history.capiguard.io", Path: "/history", Mutating: true,
		Rules: append(ownerRules(parts, kinds.Tracked), ruleFor(clusterv1.GroupVersion, otherCoreResources...),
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
		Rules: []admissionv1.Rule{anyIn(append([]string{kinds.ControlPlaneGroup}, kinds.ProviderGroups...)...)},
		Conditions: conditions{
			hasHistory,
			anyOf("is-for-no-other-webhook", "!(request.kind.kind in "+celList(recordedElsewhere...)+")"),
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
		Name: DeletionWebhook, Path: "/consistency/deletions", OnDelete: true, HasSideEffects: true,
		Rules: append(deleted, anyIn(append([]string{kinds.ControlPlaneGroup}, kinds.ProviderGroups...)...)),
		Conditions: conditions{
			anyOf(hasHistory.Name, "request.kind.group == '"+clusterv1.GroupVersion.Group+"'", hasHistory.Expression),
			// A namespace that is being deleted takes no tombstone, and each call could hold it up for a second.
			// The second name is the namespace controller's where Kubernetes' controllers have no accounts of their own.
			anyOf("is-not-with-its-namespace",
				"!(request.userInfo.?username.orValue('') in ['"+NamespaceController+"', 'system:kube-controller-manager'])"),
			anyOf("is-no-routine-of-cluster-api",
				"request.kind.kind == 'Cluster'",
				"!request.userInfo.?username.orValue('').matches('"+capi.Controllers+"')",
				"request.kind.kind != 'MachineSet' && !oldObject.metadata.?labels[?'"+clusterv1.ClusterTopologyOwnedLabel+"'].hasValue()",
				"request.kind.kind == 'MachineSet' && !oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MachineDeployment')"),
		},
	}}
}

// otherCoreResources are those of Cluster API's own group that have a history and are no owners.
var otherCoreResources = []string{"clusterclasses", "clusters", "machinehealthchecks", "machinepools"}

// hasHistory is [kinds.WithHistory] for the kinds of providers.
var hasHistory = anyOf("has-a-history", "request.kind.group == '"+kinds.ControlPlaneGroup+"'",
	celList("Template", kinds.ClusterSuffix, kinds.ControlPlaneSuffix, kinds.MachinePoolSuffix)+".exists(s, request.kind.kind.endsWith(s))")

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

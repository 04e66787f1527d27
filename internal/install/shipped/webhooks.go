// Package shipped describes the webhooks, rights and policy that an install
// has, for a given list of kinds. "make generate" writes config/ and the chart's
// files from it, and doctor compares a cluster with it.
package shipped

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
)

// ProviderGroups are the API groups of most providers. The chart adds others to each rule that has the last of these.
var ProviderGroups = []string{"bootstrap.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"}

// TemplateWebhook is the name of the webhook that judges providers' templates.
const TemplateWebhook = "templates.preflight.capiguard.io"

// Webhook is what differs between our webhooks. All fail open.
type Webhook struct {
	Name, Path string
	Mutating   bool
	// HasSideEffects is for one that writes to the API server, other than in a dry run.
	HasSideEffects bool
	// OnDelete is for one that sees deletions. The others see creations and updates.
	OnDelete bool
	// HasNoCanary is for one that no dry run of doctor's reaches.
	HasNoCanary bool
	Rules       []admissionv1.Rule
	// Conditions spare the calls whose answer would be to change nothing and say nothing.
	Conditions []admissionv1.MatchCondition
}

// Webhooks returns all of ours. To add one, list it here and give it a handler in the package webhooks.
func Webhooks(owners []*kinds.Kind) []Webhook {
	return []Webhook{{
		Name: "history.capiguard.io", Path: "/history", Mutating: true,
		Rules:      ownerRules(owners, kinds.Tracked),
		Conditions: []admissionv1.MatchCondition{mayChangeHistory(owners)},
	}, {
		Name: "owners.preflight.capiguard.io", Path: "/preflight/owners",
		Rules:      ownerRules(owners, kinds.Cloned),
		Conditions: []admissionv1.MatchCondition{createsOrChanges("changes-a-clone-or-a-count", judgedFields(owners)...)},
	}, {
		Name: TemplateWebhook, Path: "/preflight/templates", HasSideEffects: true,
		Rules: []admissionv1.Rule{{APIGroups: ProviderGroups, APIVersions: []string{"*"}, Resources: []string{"*"}}},
		Conditions: []admissionv1.MatchCondition{
			// This also keeps our own probes from coming back to us.
			anyOf("is-a-template-for-machines", "request.kind.kind.endsWith('MachineTemplate')", "request.kind.kind.endsWith('ConfigTemplate')"),
			createsOrChanges("changes-a-clone", "spec.template"),
		},
	}, {
		Name: "clusters.preflight.capiguard.io", Path: "/preflight/clusters",
		Rules:      []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "clusters")},
		Conditions: []admissionv1.MatchCondition{createsOrChanges("changes-a-topology-or-a-reference", "spec.topology", "spec.controlPlaneRef", "spec.infrastructureRef")},
	}, {
		Name: "clusterclasses.preflight.capiguard.io", Path: "/preflight/clusterclasses",
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "clusterclasses")},
	}, {
		Name: "consistency.capiguard.io", Path: "/consistency", HasNoCanary: true,
		Rules: []admissionv1.Rule{ruleFor(clusterv1.GroupVersion, "machinehealthchecks", "machinepools", "machinesets")},
		Conditions: []admissionv1.MatchCondition{
			anyOf("has-no-machine-deployment", "!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MachineDeployment')"),
			createsOrChanges("changes-what-a-rule-reads", "spec.selector", "spec.template", "spec.failureDomains"),
		},
	}, {
		Name: "deletions.consistency.capiguard.io", Path: "/consistency/deletions", OnDelete: true, HasNoCanary: true,
		Rules: []admissionv1.Rule{{APIGroups: append([]string{controlPlaneGroup}, ProviderGroups...), APIVersions: []string{"*"}, Resources: []string{"*"}}},
		Conditions: []admissionv1.MatchCondition{
			anyOf("is-a-template", "request.kind.kind.endsWith('Template')"),
			anyOf("is-not-by-a-controller", "!request.userInfo.?username.orValue('').matches('"+controllers+"')"),
		},
	}}
}

// controllers matches the user names of Kubernetes' own, and those that Cluster API, its providers and GitOps tools give theirs. None reads a warning.
const controllers = "^system:(kube-controller-manager$|serviceaccount:kube-system:|serviceaccount:.*-(manager|controller)$)"

func ruleFor(version schema.GroupVersion, resources ...string) admissionv1.Rule {
	return admissionv1.Rule{APIGroups: []string{version.Group}, APIVersions: []string{version.Version}, Resources: resources}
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
		paths.Insert(kind.With(kinds.Cloned)...).Insert(kind.Replicas, kind.Selector)
	}
	return sets.List(paths.Delete(""))
}

func anyOf(name string, clauses ...string) admissionv1.MatchCondition {
	return admissionv1.MatchCondition{Name: name, Expression: strings.Join(clauses, " ||\n")}
}

func createsOrChanges(name string, paths ...kinds.Path) admissionv1.MatchCondition {
	clauses := []string{"oldObject == null"}
	for _, path := range paths {
		clauses = append(clauses, fmt.Sprintf("object.?%[1]s != oldObject.?%[1]s", strings.Join(path.Names(), ".?")))
	}
	return anyOf(name, clauses...)
}

func mayChangeHistory(owners []*kinds.Kind) admissionv1.MatchCondition {
	stored := fmt.Sprintf("oldObject.metadata.?annotations[?'%s'].orValue('')", history.Annotation)
	return anyOf("may-change-the-history",
		"oldObject == null",
		// A conversion can reorder arguments.
		"request.requestKind.version != request.kind.version",
		// Untracked fields count too: they move the generation on, which the history must keep up with.
		fmt.Sprintf("object.spec.exists(f, !(f in %s) && object.spec[?f] != oldObject.spec[?f])", celList(scaleFields(owners)...)),
		"oldObject.spec.exists(f, !(f in object.spec))",
		celList(history.Annotation, history.RevisionAnnotation)+".exists(a, object.metadata.?annotations[?a] != oldObject.metadata.?annotations[?a])",
		// There is no history yet.
		"!"+stored+`.startsWith('{"v":1,')`,
		// Other annotations may need the history's room.
		fmt.Sprintf("object.metadata.annotations.map(a, a == '%s' ? 0 : size(a) + size(bytes(object.metadata.annotations[a]))).sum() > 12288", history.Annotation),
		// A generation that has moved on since the history was written may hide a change that we missed. A dry run records no such change.
		"!request.?dryRun.orValue(false) && !"+stored+`.startsWith('{"v":1,"generation":' + string(oldObject.metadata.generation) + ',')`,
	)
}

// scaleFields are the fields, directly in a spec, that hold replicas and that no kind tracks. An autoscaler writes them all day.
func scaleFields(owners []*kinds.Kind) []string {
	fields := sets.New[string]()
	for _, kind := range owners {
		names := kind.Replicas.Names()
		if len(names) == 2 && !slices.ContainsFunc(owners, func(other *kinds.Kind) bool { return other.Has(names, kinds.Tracked) }) {
			fields.Insert(names[1])
		}
	}
	return sets.List(fields)
}

// celList takes names that need no escaping.
func celList(names ...string) string { return "['" + strings.Join(names, "', '") + "']" }

package shipped

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
)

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

// orAutoscaling widens a condition to the updates that change the autoscaler's annotations.
func orAutoscaling(condition admissionv1.MatchCondition) admissionv1.MatchCondition {
	annotations := celList(clusterv1.AutoscalerMinSizeAnnotation, clusterv1.AutoscalerMaxSizeAnnotation)
	return anyOf(condition.Name, condition.Expression,
		annotations+".exists(a, object.?metadata.?annotations[?a] != oldObject.?metadata.?annotations[?a])")
}

// orProtection widens a condition to the updates that leave a Cluster with a new value of the label that is not the one that protects.
func orProtection(condition admissionv1.MatchCondition) admissionv1.MatchCondition {
	return anyOf(condition.Name, condition.Expression, fmt.Sprintf(
		"!(object.?metadata.?labels[?'%[1]s'].orValue('true') in ['true', oldObject.?metadata.?labels[?'%[1]s'].orValue('false')])",
		rules.ProtectLabel))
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
		celList(history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation)+
			".exists(a, object.metadata.?annotations[?a] != oldObject.metadata.?annotations[?a])",
		// There is no history yet, or it is to be migrated.
		"!"+stored+`.startsWith('{"v":3,')`,
		// Other annotations may need the history's room.
		fmt.Sprintf("object.metadata.annotations.map(a, a in %s ? 0 : size(a) + size(bytes(object.metadata.annotations[a]))).sum() > 12288",
			celList(history.Annotation, history.BootstrapAnnotation)),
		// A generation that has moved on since the history was written may hide a change that we missed. A dry run records no such change.
		"!request.?dryRun.orValue(false) && !"+stored+`.startsWith('{"v":3,"generation":' + string(oldObject.metadata.generation) + ',')`,
	)
}

// standsAlone is [kinds.Kind.IsPart], negated, for some kinds that can be part of another owner.
func standsAlone(parts []*kinds.Kind) admissionv1.MatchCondition {
	wholes := sets.New[string]()
	for _, kind := range parts {
		wholes.Insert(kind.PartOf.Kind)
	}
	return anyOf("is-part-of-no-owner",
		"!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in "+celList(sets.List(wholes)...)+")")
}

var (
	// The topology controller copies a class's template with its annotations, and would put back any change to those.
	isNoCopy = anyOf("is-no-topologys-template",
		"!request.kind.kind.endsWith('Template')", "!object.metadata.?labels[?'"+clusterv1.ClusterTopologyOwnedLabel+"'].hasValue()")

	mayChangeOtherHistory = anyOf("may-change-the-history",
		"oldObject == null",
		"object.?spec != oldObject.?spec",
		"object.metadata.?annotations != oldObject.metadata.?annotations",
		// There is no history yet, or it is to be migrated, or it may have missed a change.
		fmt.Sprintf(`!oldObject.metadata.?annotations[?'%s'].orValue('')`, history.Annotation)+
			`.startsWith('{"v":3,"generation":' + string(oldObject.metadata.generation) + ',')`,
	)
)

// isOtherControlPlane is CEL for a control plane that has machines, and that is none of owners.
func isOtherControlPlane(owners []*kinds.Kind) string {
	var names, places []string
	for _, kind := range owners {
		names = append(names, kind.Kind)
	}
	for _, place := range kinds.InfrastructureRefPaths {
		places = append(places, "object.?"+strings.Join(place.Names(), ".?")+".hasValue()")
	}
	return fmt.Sprintf("request.kind.group == '%s' && !(request.kind.kind in %s) &&\n(%s)",
		kinds.ControlPlaneGroup, celList(names...), strings.Join(places, " || "))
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

package rules

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// SelectorRunaway is a selector that asks for another value of a label than Cluster API
// writes on the Machines. Their MachineSet then never finds those that it has made.
const SelectorRunaway finding.Reason = "SelectorRunaway"

func init() {
	define(rule{reason: SelectorRunaway, find: selectorRunaway, blocks: true, refuses: true, judgesMove: true})
}

func selectorRunaway(_ context.Context, s *subject) (findings []finding.Finding, _ error) {
	kind := graph.OwnerKind(s.object)
	if kind == nil || kind.Selector == "" {
		return nil, nil
	}
	// The MachineSet controller selects by this map, and makes nothing if the selector has no such form.
	wanted, err := metav1.LabelSelectorAsMap(selectorAt(s.object, kind.Selector))
	if err != nil {
		return nil, nil
	}
	written := forcedLabels(s.object)
	for _, label := range slices.Sorted(maps.Keys(wanted)) {
		if value, forced := written[label]; forced && value != wanted[label] {
			findings = append(findings, finding.Finding{
				Severity: finding.Error, Field: kind.Selector,
				Message: fmt.Sprintf("%s selects %s=%s, a label that Cluster API overwrites on its Machines, so it would make Machines without end. "+
					"Take the label out of its selector and its template", s.key, label, wanted[label]),
			})
		}
	}
	return findings, nil
}

// generatedName stands for the name of a MachineDeployment's MachineSet. No label has this value.
const generatedName = "<generated>"

// forcedLabels are those that Cluster API sets on an owner's Machines, whatever its template says. The
// cluster's name and the template's hash are left out: Cluster API writes them into the selector too.
func forcedLabels(owner *unstructured.Unstructured) map[string]string {
	kind, forced := graph.OwnerKind(owner), map[string]string{}
	if kind.Cloner.UsesMachineSets() {
		forced[clusterv1.MachineSetNameLabel] = generatedName
	}
	// A set that has outlived its owner still passes that one's name on.
	if whole := kind.PartOf; whole != nil {
		if name, labelled := owner.GetLabels()[whole.MachineLabel]; labelled {
			forced[whole.MachineLabel] = name
		}
	}
	if kind.MachineLabel != "" {
		forced[kind.MachineLabel] = format.MustFormatValue(owner.GetName())
	}
	return forced
}

func selectorAt(object *unstructured.Unstructured, path kinds.Path) *metav1.LabelSelector {
	selector := &metav1.LabelSelector{}
	// A selector of another shape is the API server's to refuse.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(graph.ValueAt[map[string]any](object, path), selector)
	return selector
}

package preflight

import (
	"reflect"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// loadOf is about how many seconds Cluster API's engine needs for a topology's patches. It
// decodes and encodes each pool's templates several times for every definition that selects them.
func loadOf(in renderInput) int {
	return len(in.Class.Spec.Patches) * len(in.Cluster.Spec.Topology.Workers.MachineDeployments) / 1000
}

func isLarge(in renderInput) bool { return loadOf(in) > 0 }

// timeToRender is up to eight times a check's timeout. Merging does not spare the running of each template for each pool.
func timeToRender(in renderInput, timeout time.Duration) time.Duration {
	return time.Duration(min(1+loadOf(in)/4, 8)) * timeout
}

// withMergedPatches gives a large topology a class with fewer patches that do the same.
// Neighbours with the same enabledIf become one, named "first to last".
func withMergedPatches(in renderInput) renderInput {
	if !isLarge(in) || slices.ContainsFunc(in.Class.Spec.Patches, replacesSpec) {
		return in
	}
	var merged []clusterv1.ClusterClassPatch
	var first string
	in.Class = in.Class.DeepCopy()
	for _, patch := range in.Class.Spec.Patches {
		if len(merged) == 0 || merged[len(merged)-1].EnabledIf != patch.EnabledIf {
			merged, first = append(merged, clusterv1.ClusterClassPatch{Name: patch.Name, EnabledIf: patch.EnabledIf}), patch.Name
		} else {
			merged[len(merged)-1].Name = first + " to " + patch.Name
		}
		last := &merged[len(merged)-1]
		for _, definition := range patch.Definitions {
			last.Definitions = withDefinition(last.Definitions, definition)
		}
	}
	in.Class.Spec.Patches = merged
	return in
}

// replacesSpec finds a patch that cannot be merged: after each definition, Cluster API takes back only a spec that is still there.
func replacesSpec(patch clusterv1.ClusterClassPatch) bool {
	return slices.ContainsFunc(patch.Definitions, func(definition clusterv1.PatchDefinition) bool {
		return slices.ContainsFunc(definition.JSONPatches, func(operation clusterv1.JSONPatch) bool { return operation.Path == "/spec" })
	})
}

// withDefinition adds to the last definition for the same kind if that selects the same, which keeps the order for every template.
func withDefinition(definitions []clusterv1.PatchDefinition, next clusterv1.PatchDefinition) []clusterv1.PatchDefinition {
	for i, earlier := range slices.Backward(definitions) {
		if reflect.DeepEqual(earlier.Selector, next.Selector) {
			definitions[i].JSONPatches = append(definitions[i].JSONPatches, next.JSONPatches...)
			return definitions
		}
		if earlier.Selector.Kind == next.Selector.Kind {
			break
		}
	}
	return append(definitions, next)
}

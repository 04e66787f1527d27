package preflight

import (
	"context"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Rendering is all that the topology controller makes of a Cluster, but for machine pools.
type Rendering struct {
	Parts []Part
	// Objects are the infrastructure cluster, the control plane and the pools, with their templates and health checks.
	Objects []Rendered
}

// Rendered is one object of a topology, with no status and no owner references.
type Rendered struct {
	*unstructured.Unstructured
	// Part is "infrastructure", or else as [Part.String] gives it.
	Part string
}

// String names the object without its name, which is random: "the MachineDeployment of the pool a".
func (r Rendered) String() string { return "the " + r.GetKind() + " of the " + r.Part }

// Changed returns the objects that are new or differ from those in before, apart from
// their names. Of several that differ only in their pool's name, it returns the first.
func (r Rendering) Changed(before Rendering) (changed []Rendered) {
	old, seen := before.shapes(), map[string]bool{}
	shapes := r.shapes()
	for _, object := range r.Objects {
		if shape := shapes[object.String()]; shape != old[object.String()] && !seen[shape] {
			changed, seen[shape] = append(changed, object), true
		}
	}
	return changed
}

var poolLabel = regexp.MustCompile(`"` + regexp.QuoteMeta(clusterv1.ClusterTopologyMachineDeploymentNameLabel) + `":"[^"]*"`)

// shapes has the text of each object, without the names that rendering makes up.
func (r Rendering) shapes() map[string]string {
	var names []string
	for _, object := range r.Objects {
		names = append(names, object.GetName())
	}
	// One name can be the start of another.
	slices.SortFunc(names, func(a, b string) int { return len(b) - len(a) })
	var blanks []string
	for _, name := range names {
		blanks = append(blanks, name, "")
	}
	blank, shapes := strings.NewReplacer(blanks...), map[string]string{}
	for _, object := range r.Objects {
		text, _ := json.Marshal(object.Object) // It was decoded from JSON.
		shapes[object.String()] = poolLabel.ReplaceAllString(blank.Replace(string(text)), "")
	}
	return shapes
}

func renderingOf(ctx context.Context, state *scope.ClusterState, live []*unstructured.Unstructured) (r Rendering, err error) {
	if r.Parts, err = partsOf(ctx, state, live); err != nil {
		return r, err
	}
	r.add("infrastructure", withoutBlankEndpoint(state.InfrastructureCluster))
	controlPlane := Part{Subject: Subject{Owner: state.ControlPlane.Object, Templates: []*unstructured.Unstructured{state.ControlPlane.InfrastructureMachineTemplate}}}
	parts := map[string]Part{"": controlPlane}
	for _, part := range r.Parts {
		parts[part.Pool] = part
	}
	for _, pool := range slices.Sorted(maps.Keys(parts)) {
		part, healthCheck := parts[pool], state.ControlPlane.MachineHealthCheck
		if pool != "" {
			healthCheck = state.MachineDeployments[pool].MachineHealthCheck
		}
		r.add(part.String(), part.Owner)
		r.add(part.String(), part.Templates...)
		if healthCheck != nil {
			healthCheck.Name = part.Owner.GetName()
			untyped, err := capi.Untyped(capi.HealthCheck, healthCheck)
			if err != nil {
				return r, err
			}
			r.add(part.String(), untyped)
		}
	}
	return r, nil
}

func (r *Rendering) add(part string, objects ...*unstructured.Unstructured) {
	for _, object := range objects {
		if object != nil {
			object = object.DeepCopy()
			delete(object.Object, "status")
			object.SetOwnerReferences(nil) // They would need the UID of a Cluster that may not be stored.
			r.Objects = append(r.Objects, Rendered{object, part})
		}
	}
}

// withoutBlankEndpoint leaves out the zeros that a provider's types put into a template. The topology
// controller does not send them either: they would overwrite the endpoint that the provider sets. It takes nil.
func withoutBlankEndpoint(infrastructure *unstructured.Unstructured) *unstructured.Unstructured {
	if infrastructure == nil {
		return nil
	}
	infrastructure = infrastructure.DeepCopy()
	endpoint, _ := kinds.Path("spec.controlPlaneEndpoint").In(infrastructure.Object).(map[string]any)
	if maps.DeleteFunc(endpoint, func(_ string, value any) bool { return value == "" || value == int64(0) }); len(endpoint) == 0 {
		unstructured.RemoveNestedField(infrastructure.Object, "spec", "controlPlaneEndpoint")
	}
	return infrastructure
}

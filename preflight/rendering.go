package preflight

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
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
	r.add("infrastructure", withoutBlankEndpoint(state.InfrastructureCluster))
	// addPart takes an owner and then its templates. A control plane that has no Machines is no Part.
	addPart := func(pool string, check *clusterv1.MachineHealthCheck, objects ...*unstructured.Unstructured) {
		owner, templates := objects[0], objects[1:]
		part := Part{Pool: pool, Subject: Subject{Owner: owner, Cluster: state.Cluster, Templates: templates}}
		if templates[0] != nil && capi.KindOf(owner) != nil {
			if i := slices.IndexFunc(live, part.StandsFor); i >= 0 {
				err = errors.Join(err, part.takeNamesOf(live[i]))
			}
			r.Parts = append(r.Parts, part)
		}
		r.add(part.String(), objects...)
		if check != nil {
			check.Name = owner.GetName()
			untyped, _ := capi.Untyped(capi.HealthCheck, check) // Cluster API's own types always convert.
			r.add(part.String(), untyped)
		}
	}

	controlPlane := state.ControlPlane.Object
	if kind := kinds.Preferred(graph.KeyOf(controlPlane).GroupKind); kind != nil && convert.Knows(kind.GroupKind()) {
		if controlPlane, err = convert.To(ctx, controlPlane, kind.Version); err != nil {
			return r, err
		}
	}
	initialized := ptr.Deref(state.Cluster.Status.Initialization.ControlPlaneInitialized, false)
	controlPlane.Object["status"] = map[string]any{"initialization": map[string]any{"controlPlaneInitialized": initialized}}
	addPart("", state.ControlPlane.MachineHealthCheck, controlPlane, state.ControlPlane.InfrastructureMachineTemplate)
	for _, name := range slices.Sorted(maps.Keys(state.MachineDeployments)) {
		pool := state.MachineDeployments[name]
		owner, _ := capi.Untyped(kinds.MachineDeployment.GroupVersionKind, pool.Object)
		addPart(name, pool.MachineHealthCheck, owner, pool.InfrastructureMachineTemplate, pool.BootstrapTemplate)
	}
	return r, err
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
	endpoint := graph.ValueAt[map[string]any](infrastructure, "spec.controlPlaneEndpoint")
	if maps.DeleteFunc(endpoint, func(_ string, value any) bool { return value == "" || value == int64(0) }); len(endpoint) == 0 {
		unstructured.RemoveNestedField(infrastructure.Object, "spec", "controlPlaneEndpoint")
	}
	return infrastructure
}

// Part is the control plane or one pool of a rendered topology.
type Part struct {
	// Pool is its name in the topology. It is empty for the control plane.
	Pool string
	Subject
	// Live is the one among [Topology.Owners] that it stands for, or nil.
	Live *unstructured.Unstructured
}

func (p Part) String() string {
	if p.Pool == "" {
		return "control plane"
	}
	return "pool " + p.Pool
}

// InClassTerms names, in each finding, the class's template in place of the
// patched copy, whose name is random and means nothing to the user.
func (p Part) InClassTerms(result Result) Result {
	result = slices.Clone(result)
	for i, f := range result {
		for _, template := range p.Templates {
			if capi.RefTo(template) == f.Template {
				result[i].Template.Name = template.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation]
			}
		}
	}
	return result
}

// Shape is equal for two parts whose clones differ only in names: their own,
// and those of the pool and its templates in the labels that Cluster API adds.
func (p Part) Shape() string {
	kind, owner := capi.KindOf(p.Owner), p.Owner.DeepCopy()
	if label := kind.Topology.NameLabel; label != "" {
		unstructured.RemoveNestedField(owner.Object, append(kind.MachineTemplate.Names(), "metadata", "labels", label)...)
	}
	var shape []any
	var names []string
	for _, path := range kind.With(kinds.Cloned) {
		shape = append(shape, path.In(owner.Object))
	}
	for _, template := range p.Templates {
		shape, names = append(shape, template.Object["spec"]), append(names, template.GetName(), "")
	}
	text, _ := json.Marshal(shape) // It was decoded from JSON.
	return strings.NewReplacer(append(names, p.Owner.GetName(), "")...).Replace(string(text))
}

// StandsFor reports whether an owner is the one that the topology controller has made of the part.
func (p Part) StandsFor(owner *unstructured.Unstructured) bool {
	pool := owner.GetLabels()[capi.KindOf(p.Owner).Topology.NameLabel]
	return capi.TopologyOwned(owner) && owner.GetKind() == p.Owner.GetKind() && pool == p.Pool
}

// takeNamesOf puts a live owner's names in place of the random ones. A patch
// may have copied those anywhere, so it works on the text.
func (p *Part) takeNamesOf(live *unstructured.Unstructured) error {
	p.Live = live
	var names []string
	for i, ref := range capi.TemplateRefs(live) {
		if i < len(p.Templates) {
			names = append(names, p.Templates[i].GetName(), ref.Name)
		}
	}
	renamer := strings.NewReplacer(append(names, p.Owner.GetName(), live.GetName())...)
	for _, object := range append([]*unstructured.Unstructured{p.Owner}, p.Templates...) {
		text, err := object.MarshalJSON()
		if err == nil {
			err = object.UnmarshalJSON([]byte(renamer.Replace(string(text))))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package preflight

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/kinds"
)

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

func partsOf(ctx context.Context, state *scope.ClusterState, live []*unstructured.Unstructured) ([]Part, error) {
	var parts []Part
	controlPlane := state.ControlPlane.Object
	if kind := kinds.Preferred(controlPlane.GroupVersionKind().GroupKind()); kind != nil && convert.Knows(kind.GroupKind()) {
		var err error
		if controlPlane, err = convert.To(ctx, controlPlane, kind.Version); err != nil {
			return nil, err
		}
	}
	if template := state.ControlPlane.InfrastructureMachineTemplate; template != nil && capi.KindOf(controlPlane) != nil {
		initialized := ptr.Deref(state.Cluster.Status.Initialization.ControlPlaneInitialized, false)
		controlPlane.Object["status"] = map[string]any{"initialization": map[string]any{"controlPlaneInitialized": initialized}}
		parts = append(parts, Part{Subject: Subject{Owner: controlPlane, Templates: []*unstructured.Unstructured{template}}})
	}
	for _, name := range slices.Sorted(maps.Keys(state.MachineDeployments)) {
		pool := state.MachineDeployments[name]
		md, err := capi.Untyped(kinds.MachineDeployment.GroupVersionKind, pool.Object)
		if err != nil {
			return nil, err
		}
		parts = append(parts, Part{Pool: name, Subject: Subject{Owner: md, Templates: []*unstructured.Unstructured{pool.InfrastructureMachineTemplate, pool.BootstrapTemplate}}})
	}

	var errs []error
	for i := range parts {
		p := &parts[i]
		p.Cluster = state.Cluster
		if at := slices.IndexFunc(live, p.standsFor); at >= 0 {
			errs = append(errs, p.takeNamesOf(live[at]))
		}
	}
	return parts, errors.Join(errs...)
}

func (p *Part) standsFor(owner *unstructured.Unstructured) bool {
	return capi.TopologyOwned(owner) && owner.GetKind() == p.Owner.GetKind() && owner.GetLabels()[capi.KindOf(p.Owner).Topology.NameLabel] == p.Pool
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

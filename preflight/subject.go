package preflight

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// Subject is what to check.
type Subject struct {
	// Owner is a control plane, a MachineDeployment or a MachineSet. Cluster API's own are in v1beta2, with Cluster API's defaults.
	Owner *unstructured.Unstructured
	// Cluster is the owner's, or nil if it has none yet.
	Cluster *clusterv1.Cluster
	// Templates are used in place of stored ones of the same kind and name.
	Templates []*unstructured.Unstructured
	// OnlyGivenTemplates counts every other template as missing.
	OnlyGivenTemplates bool
	// Roles limits the check to some of the clones. Empty means all.
	Roles []Role
}

// redactor knows the values that a refusal of an object of the subject may quote. Its words go on to conditions, Events and logs.
func (s Subject) redactor(sent *unstructured.Unstructured) *secrets.Redactor {
	r := secrets.NewRedactor(sent.Object)
	for _, other := range append([]*unstructured.Unstructured{s.Owner}, s.Templates...) {
		if other != nil {
			r.Add(other.Object)
		}
	}
	// A patch can copy a secret variable to any field.
	if s.Cluster != nil && s.Cluster.Spec.Topology.IsDefined() {
		cluster, _ := capi.Untyped(capi.Cluster, s.Cluster) // Cluster API's own types always convert.
		r.Add(cluster.Object)
	}
	return r
}

// RoleOf tells by its name what a kind of template is cloned for, if for Machines at all.
func RoleOf(kind string) (Role, bool) {
	switch {
	case strings.HasSuffix(kind, kinds.InfrastructureSuffix):
		return Infrastructure, true
	case strings.HasSuffix(kind, kinds.BootstrapSuffix):
		return Bootstrap, true
	default:
		return "", false
	}
}

// UseOf is a subject for just the clone that owner makes of template.
func UseOf(template, owner *unstructured.Unstructured) Subject {
	role := Infrastructure
	if capi.BootstrapRef(owner) == capi.RefTo(template) {
		role = Bootstrap
	}
	return Subject{Owner: owner, Templates: []*unstructured.Unstructured{template}, Roles: []Role{role}}
}

// StandIn is a subject for a template that no owner refers to. Role is
// Infrastructure or Bootstrap.
func StandIn(template *unstructured.Unstructured, role Role) Subject {
	owner := capi.New(kinds.MachineDeployment.GroupVersionKind)
	owner.SetNamespace(template.GetNamespace())
	owner.SetName(standIn)
	spec := map[string]any{"infrastructureRef": untypedRef(capi.RefTo(template))}
	if role == Bootstrap {
		spec = map[string]any{"bootstrap": map[string]any{"configRef": spec["infrastructureRef"]}}
	}
	owner.Object["spec"] = map[string]any{"clusterName": standIn, "template": map[string]any{"spec": spec}}
	return UseOf(template, owner)
}

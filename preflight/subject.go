package preflight

import (
	"cmp"
	"context"
	"errors"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	// OnTemplate, if set, is given each stored template that is read. It must not change it, and may be called late.
	OnTemplate func(*unstructured.Unstructured)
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

var errTemplateNotFound = errors.New("the template does not exist")

// templateOf returns what a clone is made from, in the version in which Cluster API clones it, or nil.
func (c *Checker) templateOf(ctx context.Context, s Subject, clone clone) (*unstructured.Unstructured, error) {
	ref := clone.Template
	if ref.Name == "" && clone.madeFrom.Empty() {
		return nil, nil
	}
	kind, err := capi.ContractKind(ctx, c.reader, cmp.Or(clone.madeFrom, ref.GroupKind()))
	if err != nil || ref.Name == "" {
		return capi.New(kind), err
	}
	for _, given := range s.Templates {
		if capi.RefTo(given) != ref {
			continue
		}
		if given.GroupVersionKind() == kind {
			return given, nil
		}
		return c.convert(ctx, given, kind)
	}
	if s.OnlyGivenTemplates {
		return nil, errTemplateNotFound
	}
	stored := capi.New(kind)
	err = c.reader.Get(ctx, client.ObjectKey{Namespace: s.Owner.GetNamespace(), Name: ref.Name}, stored)
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		return nil, errTemplateNotFound
	}
	if err == nil && s.OnTemplate != nil {
		s.OnTemplate(stored)
	}
	return stored, err
}

// convert does to a template that is not stored what the API server would do to
// serve it as kind. A conversion webhook is not ours to call, so with one the
// template stays as it is, and the API server converts its clone.
func (c *Checker) convert(
	ctx context.Context, template *unstructured.Unstructured, kind schema.GroupVersionKind,
) (*unstructured.Unstructured, error) {
	crd, err := capi.GetCRD(ctx, c.reader, kind.GroupKind())
	if err != nil {
		return nil, err
	}
	if crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter {
		return template, nil
	}
	structural, err := capi.Schema(crd, kind.Version)
	if err != nil {
		return nil, err
	}
	converted := template.DeepCopy()
	converted.SetGroupVersionKind(kind)
	pruning.Prune(converted.Object, structural, true)
	return converted, nil
}

package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
)

// readClass reads all that rendering needs from the API server.
func (c *Checker) readClass(ctx context.Context, t Topology) (renderInput, error) {
	in := renderInput{Cluster: t.Cluster, Class: t.Class}
	if in.Class == nil {
		in.Class = &clusterv1.ClusterClass{}
		if err := c.reader.Get(ctx, t.Cluster.GetClassKey(), in.Class); err != nil {
			return in, missingFromClass(err, capi.ClusterClass.Kind, t.Cluster.GetClassKey().Name)
		}
	}
	if HasExternalPatches(in.Class) {
		return in, ErrExternalPatches
	}
	blueprint, err := c.blueprint(ctx, t.Cluster, in.Class, t.Templates)
	if err == nil {
		in.ControlPlaneCRDLabels, err = c.crdLabels(ctx, blueprint.ControlPlane.Template)
	}
	if in.readErr = err; err == nil {
		in.Blueprint = blueprint
	}
	return in, nil
}

// crdLabels returns the labels of the CRD of a template's clones, which tell the version of their contract.
func (c *Checker) crdLabels(ctx context.Context, template *unstructured.Unstructured) (map[string]string, error) {
	kind := template.GroupVersionKind().GroupKind()
	kind.Kind = strings.TrimSuffix(kind.Kind, clusterv1.TemplateSuffix)
	crd := capi.Metadata(capi.CRD)
	if err := c.reader.Get(ctx, client.ObjectKey{Name: capi.GroupResource(kind).String()}, crd); err != nil {
		return nil, fmt.Errorf("reading the CRD of %s: %w", kind, err)
	}
	return crd.GetLabels(), nil
}

// blueprint gathers the class's templates that a Cluster uses. Upstream's loader is private.
func (c *Checker) blueprint(ctx context.Context, cluster *clusterv1.Cluster, class *clusterv1.ClusterClass, inputTemplates []*unstructured.Unstructured) (*scope.ClusterBlueprint, error) {
	b := &scope.ClusterBlueprint{
		ControlPlane:       &scope.ControlPlaneBlueprint{HealthCheck: class.Spec.ControlPlane.HealthCheck},
		MachineDeployments: map[string]*scope.MachineDeploymentBlueprint{},
	}
	type need struct {
		ref  clusterv1.ClusterClassTemplateReference
		into **unstructured.Unstructured
	}
	needs := []need{
		{class.Spec.Infrastructure.TemplateRef, &b.InfrastructureClusterTemplate},
		{class.Spec.ControlPlane.TemplateRef, &b.ControlPlane.Template},
	}
	if class.Spec.ControlPlane.MachineInfrastructure.TemplateRef.IsDefined() {
		needs = append(needs, need{class.Spec.ControlPlane.MachineInfrastructure.TemplateRef, &b.ControlPlane.InfrastructureMachineTemplate})
	}
	for _, pool := range class.Spec.Workers.MachineDeployments {
		if slices.ContainsFunc(cluster.Spec.Topology.Workers.MachineDeployments, func(used clusterv1.MachineDeploymentTopology) bool { return used.Class == pool.Class }) {
			workers := &scope.MachineDeploymentBlueprint{Metadata: pool.Metadata, HealthCheck: pool.HealthCheck}
			b.MachineDeployments[pool.Class] = workers
			needs = append(needs, need{pool.Infrastructure.TemplateRef, &workers.InfrastructureMachineTemplate}, need{pool.Bootstrap.TemplateRef, &workers.BootstrapTemplate})
		}
	}
	for _, pool := range class.Spec.Workers.MachinePools {
		if slices.ContainsFunc(cluster.Spec.Topology.Workers.MachinePools, func(used clusterv1.MachinePoolTopology) bool { return used.Class == pool.Class }) {
			needs = append(needs, need{pool.Infrastructure.TemplateRef, new(*unstructured.Unstructured)}, need{pool.Bootstrap.TemplateRef, new(*unstructured.Unstructured)})
		}
	}

	errs := make([]error, len(needs))
	var group errgroup.Group
	group.SetLimit(8)
	for i, n := range needs {
		group.Go(func() error {
			*n.into, errs[i] = c.classTemplate(ctx, class.Namespace, n.ref, inputTemplates)
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs, in an order that does not vary.
	return b, cmp.Or(errs...)
}

// classTemplate returns a copy of a template, in the version that the class names: its patches select by that.
func (c *Checker) classTemplate(ctx context.Context, namespace string, ref clusterv1.ClusterClassTemplateReference, inputTemplates []*unstructured.Unstructured) (*unstructured.Unstructured, error) {
	kind := ref.GroupVersionKind()
	for _, template := range inputTemplates {
		switch {
		case capi.RefTo(template) != capi.Ref{APIGroup: kind.Group, Kind: kind.Kind, Name: ref.Name}:
		case convert.Knows(kind.GroupKind()):
			return convert.To(ctx, template.DeepCopy(), kind.Version)
		case template.GroupVersionKind() != kind:
			return nil, fmt.Errorf("%s is given as %s, and the class wants %s", capi.Title(template), template.GetAPIVersion(), ref.APIVersion)
		default:
			return template.DeepCopy(), nil
		}
	}
	template := capi.New(kind)
	return template, missingFromClass(c.reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, template), ref.Kind, ref.Name)
}

func missingFromClass(err error, kind, name string) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s %s %w", kind, name, ErrClassIncomplete)
	}
	return err
}

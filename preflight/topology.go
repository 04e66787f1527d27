package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
)

// Why a topology could not be rendered.
var (
	// ErrExternalPatches is final: we never call a runtime extension.
	ErrExternalPatches = errors.New("the ClusterClass has external patches, and capiguard never calls a runtime extension")
	// ErrClassIncomplete says that the class, or one of its templates, does not exist.
	ErrClassIncomplete = errors.New("does not exist")
	// ErrInvalidVariables is what Cluster API's own webhook refuses a Cluster for.
	ErrInvalidVariables = errors.New("the variables do not fit the ClusterClass")
	// ErrPatchFailed stops the topology controller too.
	ErrPatchFailed = errors.New("the ClusterClass cannot be applied")
	// ErrRunaway says that a patch, or another program of the class, took too much
	// time or memory and was stopped. The error's text names it. Cluster API sets
	// no such limits, so this does not prove that the topology controller fails.
	ErrRunaway = errors.New("rendering was stopped")
)

// Topology is a Cluster to render.
type Topology struct {
	Cluster *clusterv1.Cluster
	// Class is used in place of the stored one, if set.
	Class *clusterv1.ClusterClass
	// Templates are used in place of those stored beside the class.
	Templates []*unstructured.Unstructured
	// Owners are the Cluster's live ones, if their names are to be kept.
	Owners []*unstructured.Unstructured
}

// Render returns the objects that Cluster API's topology controller would make, at the version that the topology asks for. Its Parts leave
// out machine pools, whose templates it only looks for, and a control plane that has no machines.
//
// A class's templates and CEL rules are programs, so they run in a child process
// that can be stopped: see [ErrRunaway]. The child is the caller's own
// executable, started again, so the program must call [ServeIfChild]. If ctx has no deadline, a large topology gets more time.
func (c *Checker) Render(ctx context.Context, t Topology) (Rendering, error) {
	start := time.Now()
	reading, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	// Discovery takes no context, so a read can outlive it.
	in, read := &renderInput{Cluster: t.Cluster, Class: t.Class}, make(chan error, 1)
	go func() {
		// No caller can recover a panic in this goroutine.
		defer func() {
			if r := recover(); r != nil {
				read <- fmt.Errorf("rendering hit a bug: %v", r)
			}
		}()
		read <- c.readClass(reading, in, t.Templates)
	}()
	if err, inTime := receive(reading, read); err != nil || !inTime {
		return Rendering{}, cmp.Or(err, reading.Err())
	}

	timeout := timeToRender(*in, c.options.Timeout)
	if deadline, ok := ctx.Deadline(); ok && deadline.Sub(start) < timeout {
		timeout = min(c.options.Timeout, deadline.Sub(start))
	}
	// The answer names the patch that took too long, so it must come before the caller stops waiting.
	ctx, cancel = context.WithDeadline(ctx, start.Add(timeout-timeout/20))
	defer cancel()
	state, err := render(ctx, *in)
	if err != nil {
		return Rendering{}, err
	}
	return renderingOf(ctx, state, t.Owners)
}

// HasExternalPatches reports whether a class needs a runtime extension to be rendered.
func HasExternalPatches(class *clusterv1.ClusterClass) bool {
	return slices.ContainsFunc(class.Spec.Patches, func(patch clusterv1.ClusterClassPatch) bool { return patch.External != nil })
}

// readClass adds all that rendering needs from the API server. Given templates are used in place of stored ones.
func (c *Checker) readClass(ctx context.Context, in *renderInput, given []*unstructured.Unstructured) error {
	if key := in.Cluster.GetClassKey(); in.Class == nil {
		in.Class = &clusterv1.ClusterClass{}
		if err := c.reader.Get(ctx, key, in.Class); err != nil {
			return missingFromClass(err, capi.ClusterClass.Kind, key.Name)
		}
	}
	if HasExternalPatches(in.Class) {
		return ErrExternalPatches
	}
	blueprint, needs := blueprintOf(in.Cluster.Spec.Topology.Workers, in.Class.Spec)
	errs := make([]error, len(needs)) // The first in this order is reported, which does not vary.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), 8, len(needs), func(i int) {
		*needs[i].into, errs[i] = c.classTemplate(ctx, in.Class.Namespace, needs[i].ref, given)
	})
	if in.readErr = cmp.Or(errs...); in.readErr != nil {
		return nil
	}

	// The labels of its CRD tell the version of a control plane's contract.
	kind, crd := graph.KeyOf(blueprint.ControlPlane.Template).GroupKind, capi.Metadata(capi.CRD)
	kind.Kind = strings.TrimSuffix(kind.Kind, clusterv1.TemplateSuffix)
	if err := c.reader.Get(ctx, client.ObjectKey{Name: capi.GroupResource(kind).String()}, crd); err != nil {
		in.readErr = fmt.Errorf("reading the CRD of %s: %w", kind, err)
	} else {
		in.Blueprint, in.ControlPlaneCRDLabels = blueprint, crd.Labels
	}
	return nil
}

// need is a template of a class, and its place in a blueprint.
type need struct {
	ref  clusterv1.ClusterClassTemplateReference
	into **unstructured.Unstructured
}

// blueprintOf lacks the templates that a topology uses, and names them. Upstream's loader is private.
func blueprintOf(used clusterv1.WorkersTopology, class clusterv1.ClusterClassSpec) (*scope.ClusterBlueprint, []need) {
	b := &scope.ClusterBlueprint{
		ControlPlane:       &scope.ControlPlaneBlueprint{HealthCheck: class.ControlPlane.HealthCheck},
		MachineDeployments: map[string]*scope.MachineDeploymentBlueprint{},
	}
	needs := []need{
		{class.Infrastructure.TemplateRef, &b.InfrastructureClusterTemplate},
		{class.ControlPlane.TemplateRef, &b.ControlPlane.Template},
	}
	if ref := class.ControlPlane.MachineInfrastructure.TemplateRef; ref.IsDefined() {
		needs = append(needs, need{ref, &b.ControlPlane.InfrastructureMachineTemplate})
	}
	for _, pool := range class.Workers.MachineDeployments {
		if slices.ContainsFunc(used.MachineDeployments, func(t clusterv1.MachineDeploymentTopology) bool { return t.Class == pool.Class }) {
			workers := &scope.MachineDeploymentBlueprint{Metadata: pool.Metadata, HealthCheck: pool.HealthCheck}
			b.MachineDeployments[pool.Class] = workers
			needs = append(needs, need{pool.Infrastructure.TemplateRef, &workers.InfrastructureMachineTemplate})
			needs = append(needs, need{pool.Bootstrap.TemplateRef, &workers.BootstrapTemplate})
		}
	}
	for _, pool := range class.Workers.MachinePools {
		if slices.ContainsFunc(used.MachinePools, func(t clusterv1.MachinePoolTopology) bool { return t.Class == pool.Class }) {
			var unused [2]*unstructured.Unstructured
			needs = append(needs, need{pool.Infrastructure.TemplateRef, &unused[0]}, need{pool.Bootstrap.TemplateRef, &unused[1]})
		}
	}
	return b, needs
}

// classTemplate returns a copy of a template, in the version that the class names: its patches select by that.
func (c *Checker) classTemplate(
	ctx context.Context, namespace string, ref clusterv1.ClusterClassTemplateReference, given []*unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	kind := ref.GroupVersionKind()
	for _, template := range given {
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

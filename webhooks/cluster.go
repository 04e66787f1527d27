package webhooks

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

func (g *guard) cluster(ctx context.Context, r admission.Request) (admission.Response, error) {
	if r.Kind.Kind != capi.Cluster.Kind {
		return admission.Response{}, fmt.Errorf("the kind %q is not a Cluster", r.Kind.Kind)
	}
	return g.preflight(ctx, r, g.judgeCluster, "spec.topology")
}

func (g *guard) judgeCluster(ctx context.Context, w write) (a answer, _ error) {
	next, old, err := typedPair[clusterv1.Cluster](w)
	if err != nil || !next.Spec.Topology.IsDefined() || old != nil && onlyScalesWorkers(old, next) {
		return a, err
	}
	var previous *preflight.Topology
	if old != nil && old.Spec.Topology.IsDefined() {
		previous = &preflight.Topology{Cluster: old}
	}
	w.Cluster = next
	var errExcuse error
	excuse := sync.OnceValue(func() (excuse string) {
		excuse, errExcuse = g.excuse(ctx, w.Write)
		return excuse
	})

	change, err := g.renderChange(ctx, previous, preflight.Topology{Cluster: next})
	switch {
	case errors.Is(err, preflight.ErrClassIncomplete) && old != nil && !w.dryRun:
		a.warn(capi.Title(w.Object) + cannotCreate + err.Error())
	// The class may be next in the file, and Cluster API speaks up for itself on the rest.
	case errors.Is(err, preflight.ErrClassIncomplete), errors.Is(err, preflight.ErrExternalPatches), errors.Is(err, preflight.ErrInvalidVariables):
	case err != nil:
		_, why := preflight.Explain(err)
		a.warn(fmt.Sprintf("the topology of Cluster %s was not checked: %s", next.Name, why))
	}
	if err != nil {
		return a, nil
	}

	var groups []partGroup
	var rejections answer
	inParallel(2, func(i int) {
		switch {
		case i == 0:
			rejections = g.tryRendered(ctx, w, change, excuse)
		// A scale is never refused for its clones, though a patch may read the number of replicas.
		case old == nil || !onlyScales(old, next):
			groups = g.probeParts(ctx, change, excuse)
		}
	})
	for _, group := range groups {
		a.report(group.title(next.Name), group.decision, group.result)
	}
	a.add(rejections)
	return a, errExcuse
}

func onlyScalesWorkers(before, after *clusterv1.Cluster) bool {
	return onlyScales(before, after) && ptr.Equal(before.Spec.Topology.ControlPlane.Replicas, after.Spec.Topology.ControlPlane.Replicas)
}

func onlyScales(before, after *clusterv1.Cluster) bool {
	unscaled := func(cluster *clusterv1.Cluster) *clusterv1.Topology {
		topology := cluster.Spec.Topology.DeepCopy()
		topology.ControlPlane.Replicas, topology.Workers.MachinePools = nil, nil
		for i := range topology.Workers.MachineDeployments {
			topology.Workers.MachineDeployments[i].Replicas = nil
		}
		return topology
	}
	return reflect.DeepEqual(unscaled(before), unscaled(after))
}

package convergence_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// randomWorld is a few steps from a sound one, so that many are only just not converged.
func randomWorld(r *rand.Rand) *world {
	w := sound()
	for range r.IntN(7) {
		i, n := r.IntN(4), 1+r.IntN(4)
		steps := []change{
			desire(int32(n)), machines(n), machines(int(*w.kcp.Spec.Replicas)), upgrade(nextVersion), edit, observe, observe, recount, recount,
			fail(i, nodeDown), withoutNode(i, ""), joining(i), leave(i), upToDate(i, "False"), upToDate(i, "Unknown"),
			report(components, "False", ""), report(etcd, "Unknown", ""), unreported(components), unreported(etcd), externalEtcd,
			denied, missing, expire(capi.CoreLease), expire(kinds.KubeadmControlPlane.Lease), after(time.Minute),
			pauseCluster, pauseOwner, deleteCluster, deleteOwner, unreachable, uninitialized, noCluster,
		}
		steps[r.IntN(len(steps))](w)
	}
	return w
}

// unmet lists the requirements of Converged that a control plane fails, as the manual states them.
func (w *world) unmet() (failed []string) {
	need := func(what string, holds bool) {
		if !holds {
			failed = append(failed, what)
		}
	}
	kcp, desired := w.kcp, *w.kcp.Spec.Replicas
	need("initialized", ptr.Deref(kcp.Status.Initialization.ControlPlaneInitialized, false))
	need("observed", kcp.Status.ObservedGeneration == kcp.Generation)
	need("counters", *kcp.Status.Replicas == desired && *kcp.Status.ReadyReplicas == desired && *kcp.Status.UpToDateReplicas == desired)
	need("current", len(w.Machines) == int(desired))
	for _, m := range w.Machines {
		need("ready", meta.IsStatusConditionTrue(m.Status.Conditions, "Ready"))
		need("up to date", meta.IsStatusConditionTrue(m.Status.Conditions, "UpToDate"))
		need("version", m.Spec.Version == kcp.Spec.Version)
		need("staying", m.DeletionTimestamp == nil)
	}
	need("components", meta.IsStatusConditionTrue(kcp.Status.Conditions, components))
	need("etcd", meta.IsStatusConditionTrue(kcp.Status.Conditions, etcd) ||
		kcp.Spec.KubeadmConfigSpec.ClusterConfiguration.Etcd.External.Endpoints != nil)
	need("template", w.Admissible == nil || w.Admissible.Reason != "TemplateNotFound")
	need("managers", len(w.ExpiredLeases) == 0)
	need("active", kcp.DeletionTimestamp == nil && kcp.Annotations == nil)
	need("cluster", w.Cluster != nil && w.Cluster.DeletionTimestamp == nil && w.Cluster.Spec.Paused == nil &&
		meta.IsStatusConditionTrue(w.Cluster.Status.Conditions, "RemoteConnectionProbe"))
	return failed
}

func TestTrueMeansThatEveryRequirementHolds(t *testing.T) {
	reasons, decisive := map[convergence.Reason]bool{}, map[string]bool{}
	for seed := range uint64(20000) {
		r := rand.New(rand.NewPCG(seed, 0))
		w := randomWorld(r)
		verdict, unmet := w.controlPlane(), w.unmet()
		require.Equal(t, len(unmet) == 0, verdict.Condition().Status == "True", "seed %d: %+v, and unmet are %v", seed, verdict, unmet)
		require.Equal(t, len(unmet) == 0, verdict.Cause == "", "seed %d: whatever is not converged has a cause", seed)

		r.Shuffle(len(w.Machines), func(i, j int) { w.Machines[i], w.Machines[j] = w.Machines[j], w.Machines[i] })
		require.Equal(t, verdict, w.controlPlane(), "seed %d: the order of the Machines matters", seed)

		recount(w)
		start := fmt.Sprintf("%d of %d desired machines ready", min(*w.kcp.Status.ReadyReplicas, *w.kcp.Spec.Replicas), *w.kcp.Spec.Replicas)
		require.True(t, strings.HasPrefix(verdict.Message(), start), "seed %d: %q does not start with %q", seed, verdict.Message(), start)

		if reasons[verdict.Reason] = true; len(unmet) > 0 && unmet[0] == unmet[len(unmet)-1] {
			decisive[unmet[0]] = true
		}
	}
	assert.Len(t, reasons, 11, "the worlds cover every reason")
	for _, requirement := range []string{
		"initialized", "observed", "counters", "current", "ready", "up to date", "version", "staying", "components", "etcd", "template",
		"managers", "active", "cluster",
	} {
		assert.True(t, decisive[requirement], "no world fails only %q", requirement)
	}
}

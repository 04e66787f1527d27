package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cleanup"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/test/lab"
)

// uninstall takes away the webhook configurations and the server, until reinstall is called.
func (s *sandbox) uninstall() (reinstall func()) {
	restores := []func(){s.replaceOurs(install.Mutating, install.Name, ""), s.replaceOurs(install.Validating, install.Name, "")}
	s.awaitReplies(0)
	restores = append(restores, s.stop(lab.Capiguard))
	return func() {
		for _, restore := range slices.Backward(restores) {
			restore()
		}
		s.awaitReplies(2)
	}
}

// outline is an object without what differs between two alike: names, times and the conditions' words.
type outline struct {
	Kind                             string
	Annotations                      map[string]string
	Labels, Conditions, Managers     []string
	Finalizers, StatusFields, Fields []string
}

func (s *sandbox) outlines() (all []outline) {
	for _, kind := range must(cleanup.Kinds(discovery.NewDiscoveryClientForConfigOrDie(env.Config))) {
		for _, object := range s.list(kind) {
			status, _, _ := unstructured.NestedMap(object.Object, "status")
			o := outline{
				Kind: kind.Kind, Annotations: object.GetAnnotations(), Labels: slices.Sorted(maps.Keys(object.GetLabels())),
				Finalizers: object.GetFinalizers(), StatusFields: slices.Sorted(maps.Keys(status)),
				Fields: slices.Sorted(maps.Keys(object.Object["metadata"].(map[string]any))),
			}
			for _, condition := range capi.Conditions(&object) {
				o.Conditions = append(o.Conditions, condition.Type)
			}
			for _, entry := range object.GetManagedFields() {
				o.Managers = append(o.Managers, fmt.Sprintln(entry.Manager, entry.Operation, entry.Subresource))
			}
			o.Conditions, o.Managers = sets.List(sets.New(o.Conditions...)), sets.List(sets.New(o.Managers...))
			all = append(all, o)
		}
	}
	return all
}

// awaitHistoryOnMachineSet returns the one MachineSet, once Cluster API has copied a revision to it.
func (s *sandbox) awaitHistoryOnMachineSet(revision string) (set id) {
	s.eventually("the MachineSet has revision "+revision, func(c *assert.CollectT) {
		found := s.list(capi.MachineSet)
		require.Len(c, found, 1)
		assert.Equal(c, revision, found[0].GetAnnotations()[history.RevisionAnnotation])
		set = id{capi.MachineSet, found[0].GetName()}
	})
	return set
}

func (s *sandbox) text(i id) string { return manifests{s.get(i)}.String() }

// The cases share one uninstall, since each costs a restart of the server.
func TestCleanupLeavesObjectsAsClusterAPIAloneWouldHaveThem(t *testing.T) {
	long(t)
	s, odd := alone(t), alone(t)
	file := shop().with(md, annotated("example.com/team", "data"), mode("enforce"))
	s.given(file)
	s.edit(md, tier("batch")).allowed()
	odd.given(shop().with(cluster, `spec: {availabilityGates: [{conditionType: MachinesAdmissible}]}`).without(md))
	odd.create(oldStyleMD()).allowed()
	odd.given(slices.Concat(machinePoolOf("shop"), manifests{healthCheckOf("workers")}, odd.givenEKS()))
	for _, each := range []*sandbox{s, odd} {
		spare := each.newSpare()
		each.remove(spare)
		each.awaitTombstone(spare)
		each.await(cluster, admissible, "True", "Admitted")
		each.eventually("the control plane is judged", func(c *assert.CollectT) {
			assert.Contains(c, each.text(kcp), "type: ControlPlaneConverged")
		})
	}
	set, oddSet := s.awaitHistoryOnMachineSet("2"), odd.awaitHistoryOnMachineSet("1")
	// Paused, Cluster API does not take the copies off its MachineSets.
	odd.edit(cluster, pausedCluster).allowed()
	odd.edit(kcp, `spec: {machineTemplate: {metadata: {labels: {a: b}}}}`, client.FieldOwner("kubectl-capiguard")).allowed()
	specs := func() (all []any) {
		for _, i := range []id{cluster, kcp, md, set} {
			all = append(all, s.get(i).Object["spec"], s.get(i).GetGeneration())
		}
		return all
	}

	out := s.golden("cleanup", set.name, "shop-workers-HASH")
	out.plugin("cleanup --annotations").exits(1)
	s.plugin("cleanup --dry-run").exits(1, "would remove condition MachinesAdmissible", "still installed")

	reinstall := s.uninstall()
	plain := alone(t)
	plain.given(file)
	plain.edit(md, tier("batch")).allowed()

	out.plugin("cleanup --annotations --dry-run").exits(0)
	assertHolds(t, s.text(md), "type: MachinesAdmissible", "manager: capiguard-machinesadmissible", history.Annotation)
	before := specs()

	out.plugin("cleanup").exits(0)
	assert.NotContains(t, s.text(md), "MachinesAdmissible")
	assert.Equal(t, []string{"2 InPlace", "1 Initial"}, s.revisions(md), "the history stays without the flag")
	assert.Contains(t, odd.text(md), "MachinesAdmissible", "-n keeps it to one namespace")
	assert.Empty(t, s.list(tombstone.Kind))
	assert.Len(t, odd.list(tombstone.Kind), 1)

	out.plugin("cleanup --annotations").exits(0)
	s.eventually("the objects are like those that capiguard never saw", func(c *assert.CollectT) {
		require.Len(c, s.outlines(), 8)
		assert.Equal(c, plain.outlines(), s.outlines())
	})
	assert.Equal(t, before, specs())
	out.plugin("cleanup --annotations").exits(0)

	// As after a restore from a backup, the condition is no longer under our manager.
	odd.edit(cluster, `metadata: {managedFields: [{}]}`).allowed()
	odd.plugin("cleanup --as nobody").exits(2, "cannot tell whether capiguard is still installed")
	stubborn := odd.enact("frozen-"+odd.ns, policyObjects("frozen-"+odd.ns, odd.ns, "kubeadmcontrolplanes", "false", "frozen").onUpdate())
	assertOnlyDryRunPolicyIsLeft := s.leavePoliciesBehind()
	s.run(s.command(env.Kubectl(), "capiguard", "cleanup", "--annotations")).exits(1,
		"1 Tombstone in "+odd.ns+": removed", "CustomResourceDefinition "+tombstoneCRD+": removed",
		"error: KubeadmControlPlane "+odd.ns+"/shop-cp", "frozen", "1 of ", "MachineDeployment "+odd.ns+"/shop-workers: removed",
		"Warning: Cluster "+odd.ns+"/shop lists MachinesAdmissible in spec.availabilityGates")
	stubborn.lift()
	assertOnlyDryRunPolicyIsLeft()
	odd.plugin("cleanup --annotations").exits(0, "field manager kubectl-capiguard", "1 object cleaned")
	for _, i := range []id{cluster, kcp, md, oddSet, awsCluster, healthCheck, spotPool, spotInstances, eks} {
		assert.NotContains(t, odd.text(i), "capiguard", i.name)
		assert.NotContains(t, odd.text(i), "type: MachinesAdmissible", i.name)
	}
	assert.Contains(t, odd.text(md), "apiVersion: cluster.x-k8s.io/v1beta1", "its writer keeps its managed fields")
	reinstall()
}

// leavePoliciesBehind applies the policies and the CRD of an install. The test's end puts back what cleanup removes.
func (s *sandbox) leavePoliciesBehind() (assertOnlyDryRunPolicyIsLeft func()) {
	ours := slices.DeleteFunc(shippedIn("default"), func(object *unstructured.Unstructured) bool {
		return !strings.HasPrefix(object.GetKind(), "ValidatingAdmissionPolicy") && object.GetKind() != capi.CRD.Kind
	})
	apply := func() {
		for _, object := range ours {
			applied := client.ApplyConfigurationFromUnstructured(object.DeepCopy())
			require.NoError(s.t, env.Client.Apply(context.Background(), applied, client.FieldOwner("lab"), client.ForceOwnership))
		}
	}
	apply()
	s.kubectl(nil, "label", "validatingadmissionpolicy", "loaded", "app.kubernetes.io/name=capiguard").exits(0)
	s.t.Cleanup(apply)
	return func() {
		s.eventually("only the policy that keeps CI to dry runs is left", func(c *assert.CollectT) {
			assert.ElementsMatch(c, []string{"ValidatingAdmissionPolicy/" + shipped.Policy, "ValidatingAdmissionPolicyBinding/" + shipped.Policy},
				installer{s}.present(ours))
		})
		s.kubectl(nil, "get", "validatingadmissionpolicy", "loaded").exits(0) // It is not ours, whatever its label says.
		s.kubectl(nil, "label", "validatingadmissionpolicy", "loaded", "app.kubernetes.io/name-").exits(0)
	}
}

// onUpdate has a policy from policyObjects judge updates in place of creations.
func (m manifests) onUpdate() manifests {
	rules := m[0].Object["spec"].(map[string]any)["matchConstraints"].(map[string]any)["resourceRules"].([]any)
	rules[0].(map[string]any)["operations"] = []any{"UPDATE"}
	return m
}

// assertCleanupFails goes past the command, which would refuse while we are installed.
func (s *sandbox) assertCleanupFails(i id, words string) {
	cleaner := cleanup.Cleaner{Client: env.Client, Annotations: true}
	errs := cleaner.Remove(s.t.Context(), must(cleaner.Find(s.t.Context(), i.kind, s.ns)))
	require.Len(s.t, errs, 1)
	assert.ErrorContains(s.t, errs[0], words)
}

// awaitReplies waits until the API server has loaded a change to our webhooks,
// after which so many of them reply for a MachineDeployment.
func (s *sandbox) awaitReplies(want int) {
	s.t.Helper()
	s.eventually(fmt.Sprint(want, " webhooks reply"), func(c *assert.CollectT) {
		written := s.create(copyOf(md, "canary"), client.DryRunAll, client.FieldOwner("capiguard-doctor"))
		require.NoError(c, written.err)
		assert.Equal(c, want, strings.Count(fmt.Sprint(written.warnings), "capiguard: ping"))
	})
}

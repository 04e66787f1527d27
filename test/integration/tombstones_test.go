package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/test/lab"
)

const tombstoneCRD = "tombstones.capiguard.io"

// tombstonesOf returns those of one object.
func (s *sandbox) tombstonesOf(i id) []*tombstone.Tombstone {
	all, err := tombstone.List(s.t.Context(), env.Client, s.ns)
	assert.NoError(s.t, err) //nolint:testifylint // It also runs in the goroutine of eventually.
	return slices.DeleteFunc(all, func(t *tombstone.Tombstone) bool { return !i.is(t.Deleted()) })
}

// awaitTombstone waits for the one tombstone of an object.
func (s *sandbox) awaitTombstone(i id) (found *tombstone.Tombstone) {
	s.t.Helper()
	s.eventually(i.kind.Kind+" "+i.name+" has a tombstone", func(c *assert.CollectT) {
		all := s.tombstonesOf(i)
		require.Len(c, all, 1)
		found = all[0]
	})
	return found
}

// newSpare creates a template that nothing uses.
func (s *sandbox) newSpare() id {
	s.t.Helper()
	spare := configTemplate.named(unique("spare"))
	s.given(manifests{copyOf(configTemplate, spare.name)})
	return spare
}

// awaitRecordedDeletion deletes spare templates until one leaves a tombstone. The server has then had its time for earlier deletions.
func (s *sandbox) awaitRecordedDeletion() {
	s.t.Helper()
	var spares []string
	s.eventually("a deletion leaves a tombstone", func(c *assert.CollectT) {
		all, _ := tombstone.List(s.t.Context(), env.Client, s.ns) // The CRD may be on its way.
		if slices.ContainsFunc(all, func(t *tombstone.Tombstone) bool { return slices.Contains(spares, t.Deleted().GetName()) }) {
			return
		}
		spare := copyOf(configTemplate, unique("spare"))
		spares = append(spares, spare.GetName())
		require.NoError(c, s.create(spare).err)
		require.NoError(c, s.delete(configTemplate.named(spare.GetName())).err)
		c.FailNow()
	})
}

// recordedDeletions names the objects that have a tombstone, but for spare templates.
func (s *sandbox) recordedDeletions() (titles []string) {
	s.t.Helper()
	s.awaitRecordedDeletion()
	for _, t := range must(tombstone.List(s.t.Context(), env.Client, s.ns)) {
		if !strings.HasPrefix(t.Deleted().GetName(), "spare-") {
			titles = append(titles, capi.Title(t.Deleted()))
		}
	}
	return titles
}

func asAdminNamed(user string) []string { return []string{"--as=" + user, "--as-group=system:masters"} }

func TestADeletionLeavesOneTombstoneWithItsUserAndTime(t *testing.T) {
	s := parallel(t)
	file := slices.Concat(shop().with(cluster, pausedCluster).templatesFirst(), machinePoolOf("shop"), manifests{healthCheckOf("workers")})
	s.kubectl(file, "apply").exits(0)
	s.edit(md, tier("batch")).allowed()
	s.eventually("a finalizer will hold the pool", func(c *assert.CollectT) { assert.NotEmpty(c, s.get(md).GetFinalizers()) })
	live, start := s.get(md), time.Now().Truncate(time.Second)

	s.kubectl(file, append(asAdminNamed("ana"), "delete", "--wait=false")...).exits(0)
	s.kubectl(file.only(md), append(asAdminNamed("ben"), "delete", "--wait=false")...).exits(0)
	for _, object := range file {
		kept := s.awaitTombstone(id{object.GroupVersionKind(), object.GetName()})
		assert.Equal(t, "ana", kept.Spec.DeletedBy, kept.Name)
		assert.WithinRange(t, kept.Spec.DeletedAt.Time, start, time.Now(), kept.Name)
		assert.NotContains(t, kept.Deleted().GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	}
	pool := s.awaitTombstone(md).Deleted()
	assert.Equal(t, live.Object["spec"], pool.Object["spec"])
	assert.Len(t, must(history.ReadRemains(must(pool.MarshalJSON()))).Revisions, 2)
	s.kubectl(nil, "get", "tombstones").exits(0, "USER", "MachineDeployment", "ana")
}

func TestEachDeletionOfOneNameLeavesItsOwnTombstone(t *testing.T) {
	s := parallel(t)
	s.create(oldStyleMD()).allowed()
	s.delete(v1beta1(md)).allowed()
	assert.Equal(t, md.kind, s.awaitTombstone(md).Deleted().GroupVersionKind(), "it is kept in the version of its history")

	for range 2 {
		s.given(shop().only(configTemplate))
		require.NoError(t, env.Client.DeleteAllOf(t.Context(), capi.New(configTemplate.kind), client.InNamespace(s.ns)))
	}
	s.eventually("the template has two", func(c *assert.CollectT) { assert.Len(c, s.tombstonesOf(configTemplate), 2) })
}

func TestADryRunARefusedDeletionAndAMoveLeaveNoTombstone(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(kcpTemplate, annotated(capi.MoveAnnotation, "")).only(configTemplate, kcpTemplate))

	s.delete(configTemplate, client.DryRunAll).silent()
	// Had the dry run counted, the server would record it as soon as the object is gone.
	s.edit(configTemplate, annotated(capi.MoveAnnotation, "")).allowed()
	s.delete(configTemplate).silent()
	s.delete(kcpTemplate).silent()
	// Cluster API's webhook is called beside ours.
	s.givenClass(topology().get(class)).given(topology().with(depot, pausedCluster).only(depot))
	s.eventually("Cluster API refuses", func(c *assert.CollectT) { assert.Error(c, s.delete(class, client.DryRunAll).err) })
	require.ErrorContains(t, s.delete(class).err, "cannot be deleted because it is used")
	assert.Empty(t, s.recordedDeletions())
}

func TestATopologysOwnDeletionsLeaveNoTombstone(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(topology())
	m := s.managed()
	rotated := mdTemplate.named(capi.InfrastructureRef(s.get(m.pool)).Name)
	s.edit(depot, throughput(300)).allowed()
	s.eventually("the pool's template has rotated", func(c *assert.CollectT) {
		assert.NotEqual(c, rotated.name, capi.InfrastructureRef(s.get(m.pool)).Name)
	})
	// Cluster API keeps the old one for as long as the old Machines, and the new ones never boot here.
	require.NoError(t, client.IgnoreNotFound(s.delete(rotated).err))

	s.edit(depot, `spec: {topology: {workers: null}}`).allowed()
	s.eventually("Cluster API has deleted the pool", func(c *assert.CollectT) {
		for _, pool := range s.list(md.kind) {
			assert.NotNil(c, pool.GetDeletionTimestamp())
		}
	})
	assert.Empty(t, s.recordedDeletions())
}

// claimDeletion sends our own server a review that no API server has sent.
func (s *sandbox) claimDeletion(object *unstructured.Unstructured) {
	review := fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1", "operation": "DELETE",
		"kind": %s, "namespace": %q, "name": %q, "userInfo": {"username": "made-up"}, "oldObject": %s}}`,
		must(json.Marshal(metav1.GroupVersionKind(object.GroupVersionKind()))), s.ns, object.GetName(), must(object.MarshalJSON()))
	response, err := anonymous().Post("https://"+env.Server.Webhook.Address()+"/consistency/deletions", "application/json",
		strings.NewReader(review))
	require.NoError(s.t, err)
	defer response.Body.Close()
	var answer struct{ Response map[string]any }
	require.NoError(s.t, json.NewDecoder(response.Body).Decode(&answer))
	assert.Equal(s.t, true, answer.Response["allowed"])
	assert.Empty(s.t, answer.Response["warnings"], "the server has understood the review")
}

func TestAMadeUpReviewLeavesNoTombstone(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate))
	live := s.get(mdTemplate)
	s.claimDeletion(patched(live, `metadata: {name: never-stored}`))
	s.claimDeletion(patched(live, `metadata: {uid: 00000000-0000-0000-0000-000000000000}`))
	s.claimDeletion(patched(live, badKey))
	assert.Empty(t, s.recordedDeletions())

	s.remove(mdTemplate)
	kept := s.awaitTombstone(mdTemplate)
	assert.Equal(t, lab.AdminUser, kept.Spec.DeletedBy)
	assert.Equal(t, live.Object["spec"], kept.Deleted().Object["spec"])
}

func TestOnlyTheServerMayWriteATombstone(t *testing.T) {
	s := parallel(t)
	spare := s.newSpare()
	s.remove(spare)
	kept := id{tombstone.Kind, s.awaitTombstone(spare).Name}

	const refusal = "only capiguard's server may write a tombstone"
	require.ErrorContains(t, s.create(patched(s.exported(kept), `metadata: {name: forged}`)).err, refusal)
	require.ErrorContains(t, s.edit(kept, `spec: {deletedBy: someone-else}`).err, refusal)
	s.edit(kept, `metadata: {labels: {backup: "no"}}`).silent()
	s.delete(kept).silent()
}

func TestTombstonesGoWithTheirNamespaceAndNeverHoldItUp(t *testing.T) {
	s := alone(t)
	s.given(shop().only(configTemplate, mdTemplate))
	s.awaitRecordedDeletion()
	require.NoError(t, env.Client.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.ns}}))
	calls := func() float64 { return s.metric("capiguard_admission_answers_total{", "/consistency/deletions") }

	// The lab has no namespace controller. That one deletes all objects of each kind that discovery lists as namespaced.
	s.kubectl(nil, "api-resources", "--namespaced", "--verbs=deletecollection", "-o=name").exits(0, tombstoneCRD)
	deleteAll := append(asAdminNamed(shipped.NamespaceController), "delete", "kubeadmconfigtemplates,tombstones", "--all", "--wait=false")
	// Cluster API may still be deleting what an earlier test has left, which adds calls.
	s.eventually("the server, which could hang, is not called", func(c *assert.CollectT) {
		before := calls()
		assert.Contains(c, s.kubectl(nil, append(deleteAll, "--dry-run=server")...).stdout, configTemplate.name)
		assert.InDelta(c, before, calls(), 0)
	})
	s.kubectl(nil, deleteAll...).exits(0)

	s.delete(mdTemplate).silent()
	alone(t).awaitRecordedDeletion()
	assert.Empty(t, s.list(tombstone.Kind))
}

func TestTheOldestTombstonesMakeWayForNewOnes(t *testing.T) {
	long(t)
	s := alone(t)
	s.restartServerWith("--keep-tombstones=1")
	s.given(shop().only(mdTemplate, configTemplate))
	s.remove(mdTemplate)
	first := s.awaitTombstone(mdTemplate).CreationTimestamp
	s.eventually("a tombstone would have a later time", func(c *assert.CollectT) { assert.Greater(c, time.Since(first.Time), time.Second) })
	s.remove(configTemplate)

	s.eventually("the older one has expired", func(c *assert.CollectT) { assert.Empty(c, s.tombstonesOf(mdTemplate)) })
	assert.Len(t, s.tombstonesOf(configTemplate), 1)
}

// withoutTombstoneCRD takes the kind away, until restore is called or the test ends.
func (s *sandbox) withoutTombstoneCRD() (restore func()) {
	restore = func() { require.NoError(s.t, env.InstallConfig(context.Background(), "tombstones", 0)) }
	s.t.Cleanup(restore)
	require.NoError(s.t, env.RemoveCRD(s.t.Context(), tombstoneCRD))
	return restore
}

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

// history is the annotation as it is stored.
func (s *sandbox) history(i id) *history.History {
	s.t.Helper()
	h, annotations := &history.History{}, s.get(i).GetAnnotations()
	require.NoError(s.t, json.Unmarshal([]byte(annotations[history.Annotation]), h))
	assert.Equal(s.t, fmt.Sprint(h.Revisions[0].Revision), annotations[history.RevisionAnnotation])
	return h
}

// revisions sums up each, as "3 Rollout unobserved".
func (s *sandbox) revisions(i id) (summaries []string) {
	s.t.Helper()
	for _, entry := range s.history(i).Revisions {
		summary := fmt.Sprint(entry.Revision, " ", entry.Effect)
		if entry.Unobserved {
			summary += " unobserved"
		}
		summaries = append(summaries, summary)
	}
	return summaries
}

// exported is an object as a backup holds it.
func (s *sandbox) exported(i id) *unstructured.Unstructured {
	return patched(s.get(i), `{status: null, metadata: {uid: null, resourceVersion: null, managedFields: null, ownerReferences: null, `+
		`finalizers: null}}`)
}

func v1beta1(i id) id {
	i.kind.Version = "v1beta1"
	return i
}

func oldStyleMD() *unstructured.Unstructured {
	return patched(shop().get(md), `{apiVersion: cluster.x-k8s.io/v1beta1, spec: {template: {spec: {
		infrastructureRef: {apiGroup: null, apiVersion: infrastructure.cluster.x-k8s.io/v1beta2},
		bootstrap: {configRef: {apiGroup: null, apiVersion: bootstrap.cluster.x-k8s.io/v1beta1}}}}}}`)
}

func TestALabelEditBecomesARevisionWithItsPriorValue(t *testing.T) {
	s := parallel(t)
	s.kubectl(shop(), "apply").exits(0)
	s.kubectl(shop().with(md, tier("batch"), `metadata: {annotations: {kubernetes.io/change-cause: move to batch}}`), "apply").exits(0)

	entry := s.history(md).Revisions[0]
	assert.WithinRange(t, entry.Time, s.get(md).GetCreationTimestamp().Time, time.Now())
	assert.Equal(t, history.Entry{
		Revision: 2, Time: entry.Time, User: lab.AdminUser, Manager: "kubectl-client-side-apply", Cause: "move to batch", Effect: history.InPlace,
		Prior: json.RawMessage(`{"spec":{"template":{"metadata":{"labels":{"node.cluster.x-k8s.io/tier":"web"}}}}}`),
	}, entry)

	s.edit(md, `spec: {template: {spec: {version: v1.34.4}}}`).silent()
	assert.Equal(t, []string{"3 Rollout", "2 InPlace", "1 Initial"}, s.revisions(md))
	assert.Empty(t, s.history(md).Revisions[0].Cause, "the cause was not changed with it")
	assert.Equal(t, "integration.test", s.history(md).Revisions[0].Manager, "the API server named the manager")
}

func TestOtherWritesLeaveTheAnnotationsByteForByte(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate, configTemplate, md))
	stale := s.exported(md)
	s.edit(md, tier("batch")).silent()
	want := s.get(md).GetAnnotations()
	unchanged := func(after string, object *unstructured.Unstructured) {
		for _, key := range []string{history.Annotation, history.RevisionAnnotation} {
			assert.Equal(t, want[key], object.GetAnnotations()[key], after)
		}
	}

	unchanged("a dry run", s.edit(md, tier("gpu"), client.DryRunAll).silent())
	unchanged("a scale", s.edit(md, `spec: {replicas: 7}`).silent())
	unchanged("a hand edit", s.edit(md, `metadata: {annotations: {capiguard.io/history: junk, capiguard.io/revision: null}}`).silent())
	for i := range 25 {
		unchanged("another annotation", s.edit(md, fmt.Sprintf(`metadata: {annotations: {note: "%d"}}`, i)).silent())
	}
	s.kubectl(shop().with(md, tier("batch")).only(md), "replace").exits(0)
	unchanged("a replace", s.get(md))
	s.kubectl(manifests{patched(stale, tier("batch"))}, "apply", "--server-side", "--force-conflicts").exits(0)
	unchanged("a stale copy from Git", s.get(md))
}

func TestDiffShowsOnlyTheUsersChange(t *testing.T) {
	s := parallel(t)
	s.kubectl(shop(), "apply").exits(0)
	for line := range strings.Lines(s.kubectl(shop().with(md, tier("batch")), "diff").exits(1, "tier: batch").stdout) {
		assert.NotRegexp(t, `^[-+].*capiguard`, line)
	}
}

func TestRacingWritersGetOneRevisionEach(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate, configTemplate, md))
	const writers = 10
	var group sync.WaitGroup
	for i := range writers {
		name := fmt.Sprint("writer-", i)
		group.Go(func() {
			assert.NoError(t, s.edit(md, `spec: {template: {metadata: {labels: {`+name+`: here}}}}`, client.FieldOwner(name)).err)
		})
	}
	group.Wait()

	revisions := s.history(md).Revisions
	require.Len(t, revisions, writers+1)
	for _, entry := range revisions[:writers] {
		assert.JSONEq(t, `{"spec":{"template":{"metadata":{"labels":{"`+entry.Manager+`":null}}}}}`, string(entry.Prior))
	}
}

func TestAHistoryTravelsWithItsObjectButNotToACopy(t *testing.T) {
	from := parallel(t)
	from.given(shop().only(md))
	from.edit(md, tier("batch")).allowed()
	backup := from.exported(md)

	to := alone(t)
	to.create(patched(backup, `metadata: {labels: {velero.io/restore-name: nightly}}`)).silent()
	assert.Equal(t, from.history(md), to.history(md))
	to.await(md, admissible, "False", "TemplateNotFound")
	to.given(shop().without(md))
	to.await(md, admissible, "True", "Admitted")
	assert.Equal(t, from.history(md), to.history(md))

	to.create(patched(backup, `metadata: {name: copy}`)).silent()
	assert.Equal(t, []string{"1 Initial"}, to.revisions(md.named("copy")))

	from.edit(md, `{metadata: {annotations: {clusterctl.cluster.x-k8s.io/delete-for-move: ""}}, `+tier("gpu")+`}`).allowed()
	assert.Len(t, from.history(md).Revisions, 2)
}

func TestALaterWebhooksChangeMakesNoPhantomRevision(t *testing.T) {
	s := parallel(t)
	s.webhook(hook{resources: "machinedeployments", mutating: true, handle: mutate(`spec: {template: {metadata: {labels: {added: later}}}}`)})
	s.given(shop().only(md))
	s.edit(md, `spec: {replicas: 3}`).silent()

	assert.Equal(t, []string{"1 Initial"}, s.revisions(md))
	assert.Contains(t, string(s.history(md).Current), `"added":"later"`)
}

func TestWritesThroughV1beta1AreRecordedForWhatTheyDo(t *testing.T) {
	s := parallel(t)
	s.create(patched(oldStyleMD(), `spec: {minReadySeconds: 0}`)).allowed()
	s.edit(v1beta1(md), `spec: {minReadySeconds: null}`).allowed()
	s.edit(v1beta1(md), `spec: {minReadySeconds: 0}`).allowed()
	assert.Equal(t, []string{"1 Initial"}, s.revisions(md))
	s.edit(v1beta1(md), `spec: {minReadySeconds: 5}`).allowed()
	assert.Equal(t, []string{"2 InPlace", "1 Initial"}, s.revisions(md))

	args := func() any {
		return must(json.Marshal(s.get(kcp).Object["spec"].(map[string]any)["kubeadmConfigSpec"]))
	}
	s.given(shop().with(kcp, `spec: {kubeadmConfigSpec: {clusterConfiguration: {apiServer: {extraArgs: [{name: v, value: "1"}, `+
		`{name: audit-log-maxage, value: "2"}]}}}}`).only(kcp))
	stored := args()
	s.edit(v1beta1(kcp), `metadata: {labels: {a: b}}`).allowed()
	require.NotEqual(t, stored, args(), "conversion sorts the arguments, which Cluster API takes for a change")
	assert.Equal(t, []string{"2 Rollout", "1 Initial"}, s.revisions(kcp))
	assert.Equal(t, []string{"spec.kubeadmConfigSpec"}, s.history(kcp).Revisions[0].AlsoChanged)

	s.edit(v1beta1(kcp), `metadata: {labels: {a: c}}`).allowed()
	s.edit(kcp, `metadata: {labels: {a: d}}`).allowed()
	assert.Len(t, s.revisions(kcp), 2)
}

func TestTheHistoryMakesWayForAnObjectThatNeedsTheRoom(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate, configTemplate, md))
	for i := range 5 {
		s.edit(md, fmt.Sprintf(`spec: {template: {metadata: {annotations: {note: %s}}}}`, strings.Repeat(fmt.Sprint("x", i), 1000))).silent()
	}
	s.edit(md, `metadata: {annotations: {large: `+strings.Repeat("x", 248<<10)+`}}`).warned("only the revision number is kept")
	s.edit(v1beta1(md), tier("batch")).warned("only the revision number is kept")
	assert.Equal(t, "7", s.get(md).GetAnnotations()[history.RevisionAnnotation])

	s.edit(md, `{metadata: {annotations: {large: null}}, `+tier("gpu")+`}`).silent()
	assert.Equal(t, []string{"8 InPlace", "7 Initial"}, s.revisions(md))
}

func TestLargeEditsCostNoRevisionAndCanBeUndone(t *testing.T) {
	s := parallel(t)
	s.given(workers())
	for i := range 5 {
		s.edit(md, tier(fmt.Sprint("t", i))).silent()
	}
	note := func(letter string, size int) string {
		return `spec: {template: {` + annotated("note", strings.Repeat(letter, size)) + `}}`
	}
	s.edit(md, note("a", 9000)).silent()
	s.edit(md, note("b", 9000)).silent()
	assert.Len(t, s.revisions(md), 8)

	s.plugin("undo md/shop-workers").exits(0)
	assert.Empty(t, must(s.history(md).Between(9, 7)).Changes)
	assert.Len(t, s.revisions(md), 9)

	s.edit(md, note("c", 70<<10)).warned("this change is not recorded", "64 KiB", "back to revision 9")
	assert.Empty(t, s.plugin("undo md/shop-workers").exits(0).stderr)
	assert.Equal(t, strings.Repeat("a", 9000), capi.String(s.get(md), "spec", "template", "metadata", "annotations", "note"))
	assert.Len(t, s.revisions(md), 9)
}

// givenNewerCAPI gives MachineDeployments and Machines a field that our types lack.
func (s *sandbox) givenNewerCAPI() {
	patch := func(op string) {
		const spec = "/spec/versions/1/schema/openAPIV3Schema/properties/spec/properties/"
		for crd, path := range map[string]string{"machinedeployments": spec + "template/properties/spec/properties/", "machines": spec} {
			object := capi.New(capi.CRD)
			object.SetName(crd + ".cluster.x-k8s.io")
			require.NoError(s.t, env.Client.Patch(context.Background(), object,
				client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op":%q,"path":"%sfuture","value":{"type":"string"}}]`, op, path))))
		}
	}
	patch("add")
	s.t.Cleanup(func() { patch("remove") })

	// That Cluster API's webhooks would know the field. This one's drop it, so they are told to skip the test's namespace.
	configuration := &admissionv1.MutatingWebhookConfiguration{}
	configuration.Name = "capi-mutating-webhook-configuration"
	skip := func(selector string) {
		require.NoError(s.t, env.Client.Patch(context.Background(), configuration, client.RawPatch(types.StrategicMergePatchType,
			[]byte(`{"webhooks":[{"name":"default.machinedeployment.cluster.x-k8s.io","namespaceSelector":{"matchExpressions":`+selector+`}}]}`))))
	}
	skip(`[{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["` + s.ns + `"]}]`)
	s.t.Cleanup(func() { skip("null") })
	s.eventually("the field is stored", func(c *assert.CollectT) {
		assert.Equal(c, "a", capi.String(s.create(copyOf(md, "canary", future("a")), client.DryRunAll).object, "spec", "template", "spec",
			"future"))
	})
}

func future(value string) string { return `spec: {template: {spec: {future: ` + value + `}}}` }

func TestAFieldThatOurTypesLackIsKept(t *testing.T) {
	s := alone(t)
	s.givenNewerCAPI()
	s.given(shop().with(md, future("a")).only(mdTemplate, configTemplate, md))
	s.edit(md, future("b")).silent()

	assert.Equal(t, "b", capi.String(s.get(md), "spec", "template", "spec", "future"))
	assert.JSONEq(t, `{"spec":{"template":{"spec":{"future":"a"}}}}`, string(s.history(md).Revisions[0].Prior))
}

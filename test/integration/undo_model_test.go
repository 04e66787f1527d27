package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// deletionModel makes random edits, deletions and re-creations in the example cluster, while a provider writes to its AWSCluster.
type deletionModel struct {
	*sandbox
	random *rand.Rand
	// files are the objects that may be deleted, as a person would create them again.
	files manifests
	// byProvider counts the provider's writes. Each adds a tag of its own.
	byProvider int
}

var (
	extraPool    = md.named("extra")
	spareMachine = mdTemplate.named("spare")
	spotMachines = id{awsKind("AWSMachinePool"), "spot"}
)

func idOf(object *unstructured.Unstructured) id {
	return id{object.GroupVersionKind(), object.GetName()}
}

func (m *deletionModel) exists(i id) bool {
	_, err := m.find(i)
	require.NoError(m.t, client.IgnoreNotFound(err))
	return err == nil
}

func (m *deletionModel) step() {
	n := fmt.Sprint(10 * (1 + m.random.IntN(3)))
	edits := []struct {
		object id
		patch  string
	}{
		{md, tier("t" + n)},
		{md, pointMD([]string{mdTemplate.name, spareMachine.name}[m.random.IntN(2)])},
		{extraPool, tier("t" + n)},
		{configTemplate, kubeletFlag(n)},
		{configTemplate, `spec: {template: {spec: ` + fileWith(secretContent+n) + `}}`},
		{workersCheck, `spec: {checks: {nodeStartupTimeoutSeconds: ` + n + `0}}`},
		{spotPool, `spec: {template: {spec: {minReadySeconds: ` + n + `}}}`},
		{spotMachines, `spec: {maxSize: ` + n + `}`},
		{awsCluster, `spec: {additionalTags: {team: t` + n + `}}`},
	}
	edit, file := edits[m.random.IntN(len(edits))], m.files[m.random.IntN(len(m.files))]
	switch draw := m.random.IntN(8); {
	case draw == 0:
		m.byProvider++
		provider := client.FieldOwner("provider")
		m.edit(awsCluster, fmt.Sprintf(`spec: {additionalTags: {provider-%d: owned}}`, m.byProvider), provider).allowed()
		require.NoError(m.t, env.Client.Status().Patch(m.t.Context(), m.object(awsCluster), mergePatch(`status: {ready: false}`), provider))
	case draw < 4 && m.exists(edit.object):
		m.edit(edit.object, edit.patch, client.FieldOwner("kubectl-patch")).allowed()
	case m.exists(idOf(file)):
		m.deleteWithParts(idOf(file))
	default:
		m.create(file.DeepCopy()).allowed()
	}
}

// deleteWithParts also waits for what Cluster API deletes with a MachinePool.
func (m *deletionModel) deleteWithParts(i id) {
	if i != spotPool || !m.exists(spotMachines) {
		m.deleteAs("ana", i)
		return
	}
	uid := m.get(spotMachines).GetUID()
	m.deleteAs("ana", i)
	m.awaitBuried(spotMachines, uid)
}

// state has each object that exists, less what an undo leaves.
func (m *deletionModel) state() map[id]*unstructured.Unstructured {
	state := map[id]*unstructured.Unstructured{}
	for _, file := range append(shop().only(awsCluster), m.files...) {
		if object, err := m.find(idOf(file)); err == nil {
			for n := range m.byProvider {
				unstructured.RemoveNestedField(object.Object, "spec", "additionalTags", fmt.Sprint("provider-", n+1))
			}
			if len(graph.ValueAt[map[string]any](object, "spec.additionalTags")) == 0 {
				unstructured.RemoveNestedField(object.Object, "spec", "additionalTags")
			}
			state[idOf(file)] = object
		}
	}
	return state
}

func TestRandomEditsDeletionsAndRecreationsAreTakenBackOrNamed(t *testing.T) {
	long(t)
	t.Parallel()
	var restored, named, byProvider atomic.Int32
	t.Cleanup(func() {
		t.Logf("%d objects restored and %d named as lost, beside %d writes of a provider", restored.Load(), named.Load(), byProvider.Load())
		assert.Greater(t, restored.Load(), named.Load(), "a run that restores little proves too little")
		assert.Positive(t, byProvider.Load())
	})
	for seed := range uint64(*undoSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &deletionModel{sandbox: parallel(t).withoutHouseRules(), random: rand.New(rand.NewPCG(seed, 1))}
			m.files = slices.Concat(shop().with(md, replicas(0)).only(mdTemplate, configTemplate, md), machinePoolOf("shop"),
				manifests{copyOf(mdTemplate, spareMachine.name), copyOf(md, extraPool.name, replicas(0)), healthCheckOf("workers")})
			m.given(append(shop().only(cluster, awsCluster, kcpTemplate, kcp), m.files...))
			states, times := []map[id]*unstructured.Unstructured{m.state()}, []string{m.mark()}
			for range 3 {
				for range 5 {
					m.step()
				}
				states, times = append(states, m.state()), append(times, m.mark())
			}

			pick := m.random.IntN(3)
			undone := m.plugin("undo cluster/shop --partial --to-time " + times[pick])
			if undone.code != 0 {
				undone.exits(1, "nothing that differs in cluster/shop can be restored")
			}
			isNamed := func(object *unstructured.Unstructured) bool {
				return strings.Contains(undone.stderr, " "+capi.Short(object)+": ")
			}
			then, edited, now := states[pick], states[3], m.state()
			for i, object := range then {
				// A template matters only to what uses it.
				isUsed := !kinds.WithHistory(i.kind).IsReferredTo() || slices.ContainsFunc(slices.Collect(maps.Values(then)),
					func(user *unstructured.Unstructured) bool {
						return !isNamed(user) && slices.Contains(graph.Targets(user), graph.KeyOf(object))
					})
				switch {
				case isNamed(object):
					named.Add(1)
				case isUsed && assert.Contains(t, now, i, undone.stdout+undone.stderr):
					assert.Equal(t, object.Object["spec"], now[i].Object["spec"], "%v after:\n%s%s", i, undone.stdout, undone.stderr)
					if edited[i] == nil || !reflect.DeepEqual(edited[i].Object["spec"], object.Object["spec"]) {
						restored.Add(1)
					}
				}
			}
			for n := range m.byProvider {
				assert.Contains(t, graph.ValueAt[map[string]any](m.get(awsCluster), "spec.additionalTags"), fmt.Sprint("provider-", n+1))
			}
			byProvider.Add(int32(m.byProvider))
		})
	}
}

var undoSeeds = flag.Int("undo.seeds", 5, "how many clusters the model of deletions tries")

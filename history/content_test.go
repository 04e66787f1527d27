package history_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func cluster(pools ...string) owner {
	return canonical([]byte(`{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "depot"},
		"spec": {"topology": {"classRef": {"name": "standard"}, "version": "v1.34.3", "controlPlane": {"replicas": 3},
			"variables": [{"name": "disk", "value": 250}, {"name": "apiToken", "value": "hush"}],
			"workers": {"machineDeployments": [` + strings.Join(pools, ",") + `]}}}}`))
}

func pool(name string, replicas int, tier string) string {
	return fmt.Sprintf(`{"name": %q, "class": "general", "replicas": %d, "metadata": {"labels": {"tier": %q}}}`, name, replicas, tier)
}

const poolsPath = "spec.topology.workers.machineDeployments"

func (o owner) pools(pools ...string) owner {
	return o.set(poolsPath, "["+strings.Join(pools, ",")+"]")
}

// class has so many patches of about 200 bytes.
func class(patches int) owner {
	var list []string
	for i := range patches {
		list = append(list, fmt.Sprintf(`{"name": "patch-%d", "description": %q}`, i, strings.Repeat("x", 170)))
	}
	return canonical([]byte(`{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "ClusterClass",
		"metadata": {"name": "standard"}, "spec": {"patches": [` + strings.Join(list, ",") + `]}}`))
}

func template() owner {
	return canonical([]byte(`{"apiVersion": "bootstrap.cluster.x-k8s.io/v1beta2", "kind": "KubeadmConfigTemplate",
		"metadata": {"name": "workers"}, "spec": {"template": {"spec": {"format": "cloud-config"}}}}`))
}

func stored(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

func TestFormat2OpensWhole(t *testing.T) {
	o := cluster(pool("a", 2, "batch")).annotate(history.Annotation, stored(t, "v2-cluster"))
	h := read(t, o)
	assert.Equal(t, "Cluster", h.Kind)
	require.Equal(t, []int64{3, 2, 1}, numbers(h.Revisions))
	assert.Equal(t, "ben", h.Revisions[0].User)
	assert.JSONEq(t, `[{"name": "a", "class": "general", "metadata": {"labels": {"tier": "web"}}}, `+pool("b", 5, "web")+`]`,
		at(t, o, 1).json(poolsPath), "a pool that was removed has the replicas that it last had")

	changes := must(h.Changes())
	require.Len(t, changes[2], 1)
	assert.Equal(t, poolsPath+"[a].metadata.labels[tier]", changes[2][0].Field())
	require.Len(t, changes[3], 1)
	assert.Equal(t, poolsPath+"[b]", changes[3][0].Field())
	assert.Equal(t, at(t, o, 1).json(poolsPath), at(t, update(t, o, o), 1).json(poolsPath), "and so it does once it is migrated")
}

func TestScalingATopologyIsNoRevision(t *testing.T) {
	o := create(t, cluster(pool("a", 1, "web")))
	for _, scaled := range []owner{o.pools(pool("a", 9, "web")), o.set("spec.topology.controlPlane", "null")} {
		assert.Equal(t, o.text(), update(t, o, scaled).text())
	}
}

func TestNothingIsRecordedOnWhatHasNoHistoryOfItsOwn(t *testing.T) {
	for name, o := range map[string]owner{
		"a Cluster with no topology":       cluster().set("spec", `{"topology": null, "paused": true}`),
		"a topology's copy of a template":  template().merge(`""`, "metadata", "labels", "topology.cluster.x-k8s.io/owned"),
		"a MachineDeployment's MachineSet": md().set("kind", `"MachineSet"`).set("metadata.ownerReferences", `[{"kind": "MachineDeployment"}]`),
	} {
		_, result := admit(t, nil, o)
		assert.Nil(t, result.Patch, name)
	}
}

func TestAnEditToATemplateIsForNewMachinesOnly(t *testing.T) {
	o := create(t, template())
	o = update(t, o, o.set("spec.template.spec.format", `"ignition"`))
	assert.Equal(t, history.NewMachinesOnly, read(t, o).Revisions[0].Effect)
	assert.Equal(t, "cloud-config", at(t, o, 1).get("spec.template.spec.format"))
}

func TestALargeObjectKeepsADigestAndIsRebuiltFromItself(t *testing.T) {
	t.Parallel()
	o := create(t, class(1000))
	require.Greater(t, len(o), 200*kib)
	for patches := 1001; patches < 1005; patches++ {
		o = update(t, o, o.set("spec.patches", class(patches).json("spec.patches")))
	}
	assert.Less(t, len(o.text()), 2*kib)
	assert.Equal(t, class(1000).json("spec"), at(t, o, 1).json("spec"))

	t.Run("after an unobserved change, it says which revisions are lost", func(t *testing.T) {
		missed := o.set("spec.patches", class(999).json("spec.patches"))
		_, err := read(t, missed).At(5)
		require.ErrorIs(t, err, history.ErrLost)

		next, result := admit(t, missed, missed.set("spec.patches", class(998).json("spec.patches")))
		assert.Contains(t, strings.Join(result.Warnings, ""), "the values of revisions 1 to 5 are lost")
		assert.Equal(t, class(999).json("spec"), at(t, next, 6).json("spec"))
	})
	t.Run("a change that is too large to keep is still a revision", func(t *testing.T) {
		next, result := admit(t, o, o.set("spec.patches", class(100).json("spec.patches")))
		assert.Contains(t, strings.Join(result.Warnings, ""), "this change cannot be undone")
		assert.Len(t, read(t, next).Revisions, 6)
	})
}

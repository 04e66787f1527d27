package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

func (a *ownerAPI) daysAgo(days int) { a.now = time.Now().AddDate(0, 0, -days) }

// addWorkers adds a pool like shop-workers, with no history but what the patches give it.
func (a *ownerAPI) addWorkers(name string, patches ...string) {
	pool := mergedWith(a.objects[shopWorkers], `metadata: {annotations: null, name: `+name+`}`)
	for _, patch := range patches {
		pool = mergedWith(pool, patch)
	}
	a.add(pool)
}

func editedShop(t *testing.T) *ownerAPI {
	api := newOwnerAPI(t)
	api.daysAgo(30)
	api.addWorkers("shop-workers")
	api.addWorkers("of-another-cluster", `{metadata: {labels: null}, spec: {clusterName: other}}`)
	api.daysAgo(20)
	api.edit(shopWorkers, withAnnotation(history.CauseAnnotation, "move to batch"), machineLabel(tierKey, "batch"))
	api.daysAgo(15)
	api.edit(shopControlPlane, `spec: {kubeadmConfigSpec: {files: [{path: /a, content: hunter2}]}}`)
	api.daysAgo(10)
	api.edit(shopWorkers, withAnnotation(history.CauseAnnotation, "a newer kubelet, with the drain and readiness settings that go with it"),
		`spec: {template: {metadata: {labels: {team: data}},
			spec: {version: v1.34.4, minReadySeconds: 5, deletion: {nodeDrainTimeoutSeconds: 60}}}}`)
	return api
}

func TestHistoryShowsWhoChangedWhat(t *testing.T) {
	api := editedShop(t)
	api.run("history md/shop-workers")
	api.run("history md shop-workers -o wide")
	api.run("history cluster/shop")
	api.run("history kubeadmcontrolplanes.controlplane.cluster.x-k8s.io/shop-cp -o json")
	api.run("history kcp/shop-cp --revision 2")
	api.run("history md/shop-workers --revision 2")
	api.run("history md/shop-workers --revision 2 -o yaml")
	api.run("history md/shop-workers --revision 9")
	api.matches("history")
}

func TestDiffShowsWhatLiesBetweenTwoRevisions(t *testing.T) {
	api := editedShop(t)
	api.run("diff md/shop-workers")
	api.run("diff md shop-workers 2 1")
	api.run("diff kcp/shop-cp 1")
	api.run("diff md/shop-workers 1 9")
	api.run("diff md/of-another-cluster")
	api.matches("diff")
}

func TestAMissingOrDamagedHistoryIsExplained(t *testing.T) {
	api := newOwnerAPI(t)
	api.edit(shopWorkers, machineLabel(tierKey, "batch"))
	api.unrecorded = true
	api.addWorkers("fresh")
	api.addWorkers("mangled", withAnnotation(history.Annotation, "{"))
	api.addWorkers("newer", withAnnotation(history.Annotation, `{"v":4}`))
	api.edit(shopWorkers, machineLabel(tierKey, "gpu"))

	api.run("history md/fresh")
	api.run("undo md/fresh")
	api.run("history md/mangled")
	api.run("undo md/mangled")
	api.run("diff md/newer")
	api.run("undo md/shop-workers --to-revision=1")
	api.matches("history-missing")
	assert.Equal(t, "web", capi.String(api.objects[shopWorkers], "spec", "template", "metadata", "labels", tierKey))

	stdout, stderr, code := api.run("history cluster/shop")
	assert.Zero(t, code)
	assert.Contains(t, stderr, "md/mangled: the history is unreadable")
	assert.Contains(t, stdout, "md/shop-workers   2", "one owner's trouble hides no other")
}

func TestATimelineStartsWithWhatWasFoundAndEndsWithWhatIsNotOnRecord(t *testing.T) {
	api := newOwnerAPI(t)
	api.unrecorded = true
	api.addWorkers("shop-workers")
	api.edit(shopControlPlane, `spec: {version: v1.34.4}`)
	api.unrecorded = false
	api.daysAgo(10)
	api.edit(shopWorkers, machineLabel("team", "data"))

	stdout, _, _ := api.run("history cluster/shop")
	assert.Equal(t, `OBJECT            REVISION   AGE         USER               EFFECT    CAUSE    CHANGED
md/shop-workers   1          <unknown>   <unknown>          Initial   <none>   <none>
kcp/shop-cp       1          40d         kubernetes-admin   Initial   <none>   <none>
md/shop-workers   2          10d         kubernetes-admin   InPlace   <none>   labels[team]: <none> -> data
kcp/shop-cp       2          <unknown>   <unobserved>       Rollout   <none>   version: v1.34.3 -> v1.34.4
`, stdout)
}

func TestTextFromAHistoryCannotControlTheTerminal(t *testing.T) {
	// Clear the screen in 7 and 8 bits, set the title, overwrite the line, and an invisible tag beyond 16 bits.
	const hostile = "\x1b[2J\u009b2J\x1b]0;title\a\r\U000e0067end"
	api := newOwnerAPI(t)
	api.edit(shopWorkers, withAnnotation(history.CauseAnnotation, hostile), `spec: {template: {`+withAnnotation("note", hostile)+`}}`)

	stdouts := map[string][]byte{}
	for _, line := range []string{
		"history md/shop-workers", "history md/shop-workers -o wide", "history md/shop-workers -o json",
		"history md/shop-workers -o yaml", "history md/shop-workers --revision 2", "diff md/shop-workers", "undo md/shop-workers",
	} {
		stdout, stderr, code := api.run(line)
		require.Zero(t, code, stderr)
		assert.Contains(t, stdout, "title")
		assert.False(t, strings.ContainsFunc(stdout+stderr, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%s printed %q",
			line, stdout+stderr)
		stdouts[line] = []byte(stdout)
	}
	var fromJSON, fromYAML struct{ Revisions []struct{ Cause string } }
	require.NoError(t, json.Unmarshal(stdouts["history md/shop-workers -o json"], &fromJSON))
	require.NoError(t, yaml.Unmarshal(stdouts["history md/shop-workers -o yaml"], &fromYAML))
	assert.Equal(t, hostile, fromJSON.Revisions[1].Cause, "a program still gets the real text")
	assert.Equal(t, fromJSON, fromYAML)
}

package history_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

// golden is an annotation in format 1. Clusters hold such annotations for
// years, so the files are never regenerated: a new format gets new files.
func golden(t testing.TB, kind string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1-"+kind+".json"))
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

const rolloutTime = `"2027-01-01T00:00:00Z"`

func TestFormat1OpensWhole(t *testing.T) {
	ten, eleven := morning.Add(time.Hour), morning.Add(2*time.Hour)
	first := history.Entry{Revision: 1, Time: morning, User: "ana", Manager: "kubectl-edit", Effect: "Initial"}

	t.Run("for a deployment", func(t *testing.T) {
		o := md().tier("batch").set(mdVersion, `"v1.35.0"`).set("spec.rollout.after", rolloutTime).set("spec.deletion.order", `"Oldest"`).
			annotate("capiguard.io/history", golden(t, "machinedeployment"))
		assert.Equal(t, &history.History{
			Version: 3, APIVersion: "cluster.x-k8s.io/v1beta2", Kind: "MachineDeployment", Name: "shop-workers",
			Current: []byte(`{"spec":{"deletion":{"order":"Oldest"},"template":{"metadata":{"labels":{"tier":"batch"}},"spec":{` +
				`"bootstrap":{"configRef":{"kind":"KubeadmConfigTemplate","name":"workers"}},` +
				`"infrastructureRef":{"kind":"AWSMachineTemplate","name":"workers"},"version":"v1.35.0"}}}}`),
			RolloutAfter: "2027-01-01T00:00:00Z",
			Revisions: []history.Entry{
				{
					Revision: 4, Time: eleven, User: "ben", Manager: "kubectl-edit", Effect: "Rollout",
					AlsoChanged: []string{"spec.rollout.after"}, Prior: []byte(`{"spec":{"deletion":null}}`),
				},
				{
					Revision: 3, Time: eleven, Effect: "Rollout", Unobserved: true,
					Prior: []byte(`{"spec":{"template":{"spec":{"version":"v1.34.3"}}}}`),
				},
				{
					Revision: 2, Time: ten, User: "ana", Manager: "kubectl-edit", Cause: "move to batch", Effect: "InPlace",
					Prior: []byte(`{"spec":{"template":{"metadata":{"labels":{"tier":"web"}}}}}`),
				},
				first,
			},
		}, exported(read(t, o)))
		first := at(t, o, 1)
		assert.Equal(t, []any{"web", "v1.34.3", nil}, []any{first.get(tierLabel), first.get(mdVersion), first.get("spec.deletion")})
	})
	t.Run("for a control plane", func(t *testing.T) {
		o := kcp().set(kubeadm+".clusterConfiguration.dns.imageTag", `"v1.12.0"`).set(apiServerArgs, unsortedArgs).
			set("spec.version", `"v1.35.0"`).
			annotate("capiguard.io/history", golden(t, "kubeadmcontrolplane"))
		config := []string{"spec.kubeadmConfigSpec"}
		first.BootstrapLost = true
		want := []history.Entry{
			{Revision: 4, Time: eleven, User: "ben", Manager: "kubectl-edit", Effect: "Rollout"},
			{Revision: 3, Time: eleven, Effect: "Rollout", Unobserved: true, AlsoChanged: config},
			{Revision: 2, Time: ten, User: "ana", Manager: "kubectl-edit", Effect: "InPlace", AlsoChanged: config, BootstrapLost: true},
			first,
		}
		for _, o := range []owner{o, update(t, o, o)} {
			assert.Equal(t, want, withoutPriors(read(t, o).Revisions...))
			assert.JSONEq(t, unsortedArgs, at(t, o, 3).json(apiServerArgs))
			assert.Equal(t, "v1.34.3", at(t, o, 1).get("spec.version"))
		}
		missed := read(t, o.maxAge(1)).Revisions
		assert.Equal(t, []any{int64(5), true, history.Rollout, config},
			[]any{missed[0].Revision, missed[0].Unobserved, missed[0].Effect, missed[0].AlsoChanged})
	})
}

// exported is a history as its JSON has it.
func exported(h *history.History) (copied *history.History) {
	err := json.Unmarshal(must(json.Marshal(h)), &copied)
	return must(copied, err)
}

// whole is an object that a released server kept a history on, with the spec that each write gave it.
type whole struct {
	Object json.RawMessage
	Specs  []json.RawMessage
}

func wholeObject(t *testing.T, name string) (w whole) {
	require.NoError(t, json.Unmarshal([]byte(stored(t, "whole-"+name)), &w))
	return w
}

// revealed is the tracked fields of a revision, with the secrets that the object and some others have.
func revealed(t *testing.T, o owner, revision int64, others ...map[string]any) (owner, []string) {
	fields, missing := read(t, o).Reveal("", at(t, o, revision).decoded(), others...)
	return must(json.Marshal(fields)), missing
}

func TestEachStoredFormatOpensWholeBeforeAndAfterItsMigration(t *testing.T) {
	for _, test := range []struct {
		file string
		// same are fields that each revision must have as they were written.
		same []string
		// onMachine is a secret that only a Machine still has.
		onMachine string
	}{
		{file: "v1-machinedeployment", same: []string{"spec.template"}},
		{file: "v1-bootstrap-history", same: []string{kubeadm, "spec.machineTemplate", "spec.version"}, onMachine: "hunter2"},
		{file: "v2-template", same: []string{"spec.template"}},
		{file: "v2-large-cluster", same: []string{"spec.topology.variables", "spec.topology.classRef"}},
		{file: "v3-kubeadmcontrolplane", same: []string{kubeadm, "spec.machineTemplate", "spec.version"}, onMachine: "hunter2"},
	} {
		t.Run(test.file, func(t *testing.T) {
			t.Parallel()
			w := wholeObject(t, test.file)
			o := owner(canonical(w.Object))
			migrated := update(t, o, o.annotate("note", "any write"))
			assert.Equal(t, o.counter(), migrated.counter())
			assert.True(t, strings.HasPrefix(migrated.text(), `{"v":3,`))
			assert.Empty(t, migrated.annotation(history.BootstrapAnnotation))
			assert.NotContains(t, migrated.text(), "digest:")
			assert.NotContains(t, migrated.text(), "hunter")
			assert.Equal(t, migrated.text(), update(t, migrated, migrated.bare()).text(), "it is migrated once")

			for name, o := range map[string]owner{"as it was": o, "migrated": migrated, "moved": create(t, o, by("clusterctl"))} {
				revisions := read(t, o).Revisions
				require.Equal(t, o.counter(), fmt.Sprint(len(revisions)), name)
				for _, entry := range revisions {
					got, missing := revealed(t, o, entry.Revision, map[string]any{"passwd": test.onMachine})
					assert.Empty(t, missing, name)
					written := owner(`{"spec":` + string(w.Specs[entry.Revision-1]) + `}`)
					for _, field := range test.same {
						assert.Equal(t, written.json(field), got.json(field), "%s of revision %d, %s", field, entry.Revision, name)
					}
					assert.NotRegexp(t, `plain-\w+-(one|two)|hunter`, string(at(t, o, entry.Revision)), name)
				}
			}
		})
	}
}

func TestASecretThatAnEarlierFormatKeptGoesWithItsRevision(t *testing.T) {
	o := owner(canonical(wholeObject(t, "v1-machinedeployment").Object))
	o = update(t, o, o.merge(`"new-token"`, "spec", "template", "metadata", "annotations", "example.com/api-token"), keep(3))
	assert.NotRegexp(t, "plain-token-one|new-token", o.text())
	_, missing := revealed(t, o, 2)
	assert.Empty(t, missing)

	o = update(t, o, o.tier("a"), keep(3))
	assert.Contains(t, o.text(), "plain-token-two")
	o = update(t, o, o.tier("b"), keep(3))
	assert.NotContains(t, o.text(), "plain-token")
}

func TestABootstrapHistoryThatLagsIsReadAsFarAsItGoes(t *testing.T) {
	o := owner(canonical(wholeObject(t, "v1-bootstrap-history").Object))
	lost := func(o owner) (revisions []int64) {
		for _, entry := range read(t, o).Revisions {
			if entry.BootstrapLost {
				revisions = append(revisions, entry.Revision)
			}
		}
		return revisions
	}
	log := owner(o.annotation(history.BootstrapAnnotation))
	twoInOne := log.set("steps", `[{"revision": 4, "first": 3, "prior": {}}, {"revision": 2, "prior": {}}]`)
	for name, test := range map[string]struct {
		owner owner
		lost  []int64
	}{
		"a change that no webhook saw loses nothing":      {o.maxAge(99), nil},
		"a log that was too large for the present values": {o.annotate(history.BootstrapAnnotation, string(log.set("current", "null"))), nil},
		"a step for two revisions loses the one between":  {o.annotate(history.BootstrapAnnotation, string(twoInOne)), []int64{3}},
		"without the log, only the newest is known":       {o.unannotate(history.BootstrapAnnotation), []int64{3, 2, 1}},
		"a damaged log counts as none":                    {o.annotate(history.BootstrapAnnotation, "{"), []int64{3, 2, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.lost, lost(test.owner))
			next := update(t, test.owner, test.owner.maxAge(50))
			assert.Equal(t, test.lost, lost(next))
			assert.NotRegexp(t, "hunter|digest:", next.text())
		})
	}
}

func TestASecretInAControlPlanesMachineTemplateKeepsItsOwnSealInAMigration(t *testing.T) {
	o := owner(canonical(wholeObject(t, "v1-bootstrap-history").Object)).
		merge(`"a-token"`, "spec", "machineTemplate", "metadata", "annotations", "example.com/api-token")
	o = o.annotate(history.Annotation,
		strings.Replace(o.text(), `"metadata":{"labels"`, `"metadata":{"annotations":{"example.com/api-token":"a-token"},"labels"`, 1))
	before := numbers(read(t, o).Revisions)

	o = update(t, o, o.annotate("note", "any write"))
	assert.Equal(t, before, numbers(read(t, o).Revisions))
	newest, missing := revealed(t, o, before[0])
	assert.Empty(t, missing)
	assert.JSONEq(t, o.json(kubeadm), newest.json(kubeadm))
	assert.JSONEq(t, o.json("spec.machineTemplate"), newest.json("spec.machineTemplate"))
}

func TestAnItemWhoseKeyHasBecomeASecretKeepsItsRevisions(t *testing.T) {
	const (
		path    = "/srv/5f8d2c9a1b3e4d67.pem"
		files   = `[{"path":"` + path + `","permissions":"%s"},{"path":"/b"}]`
		inKeyed = `{"spec":{"template":{"spec":{"files":{"[` + path + `]":%s}}}}}`
	)
	o := owner(`{"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta2","kind":"KubeadmConfigTemplate","metadata":{"name":"a"}}`).
		set("spec.template.spec.files", fmt.Sprintf(files, "0644")).
		annotate(history.Annotation, `{"v":2,"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta2","kind":"KubeadmConfigTemplate",`+
			`"name":"a","current":`+
			fmt.Sprintf(inKeyed, `{"path":"`+path+`","permissions":"0644"},"[/b]":{"$after":"[`+path+`]","path":"/b"}`)+
			`,"revisions":[{"revision":2,"prior":`+fmt.Sprintf(inKeyed, `{"permissions":"0600"}`)+`},{"revision":1}]}`)

	o = update(t, o, o.annotate("note", "any write"))
	assert.Equal(t, []int64{2, 1}, numbers(read(t, o).Revisions))
	first, missing := revealed(t, o, 1)
	assert.Empty(t, missing)
	assert.JSONEq(t, fmt.Sprintf(files, "0600"), first.json("spec.template.spec.files"))
}

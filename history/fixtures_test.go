package history_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	kib       = 1 << 10
	mdVersion = "spec.template.spec.version"
	tierLabel = "spec.template.metadata.labels.tier"
)

var morning = time.Date(2026, 12, 25, 9, 30, 0, 0, time.UTC)

// owner is JSON as the API server spells it: compact, with its keys in order.
type owner []byte

func md() owner {
	return canonical([]byte(`{
		"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment",
		"metadata": {"name": "shop-workers", "namespace": "shop"},
		"spec": {"clusterName": "shop", "replicas": 2, "template": {
			"metadata": {"labels": {"tier": "web"}},
			"spec": {
				"version": "v1.34.3",
				"bootstrap": {"configRef": {"kind": "KubeadmConfigTemplate", "name": "workers"}},
				"infrastructureRef": {"kind": "AWSMachineTemplate", "name": "workers"}}}}}`))
}

func kcp() owner {
	return canonical([]byte(`{
		"apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "KubeadmControlPlane",
		"metadata": {"name": "shop-cp", "namespace": "shop"},
		"spec": {"replicas": 3, "version": "v1.34.3",
			"machineTemplate": {"spec": {"infrastructureRef": {"kind": "AWSMachineTemplate", "name": "cp"}}},
			"kubeadmConfigSpec": {"preKubeadmCommands": ["swapoff -a"]}}}`))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// canonical keeps large integers exact, which testify's JSONEq does not.
func canonical(data []byte) []byte {
	var value any
	err := utiljson.Unmarshal(data, &value)
	return must(json.Marshal(must(value, err)))
}

func quote(s string) string { return string(must(json.Marshal(s))) }

// merge merges the JSON value in at path. A null removes the field.
func (o owner) merge(value string, path ...string) owner {
	for _, name := range slices.Backward(path) {
		value = "{" + quote(name) + ":" + value + "}"
	}
	return canonical(must(jsonpatch.MergePatch(o, []byte(value))))
}

func (o owner) set(dotted, value string) owner { return o.merge(value, strings.Split(dotted, ".")...) }

func (o owner) tier(name string) owner { return o.set(tierLabel, quote(name)) }

func (o owner) annotate(key, value string) owner {
	return o.merge(quote(value), "metadata", "annotations", key)
}

func (o owner) unannotate(key string) owner { return o.merge("null", "metadata", "annotations", key) }

func (o owner) decoded() (fields map[string]any) {
	err := utiljson.Unmarshal(o, &fields)
	return must(fields, err)
}

// get is the value at a dotted path, or nil.
func (o owner) get(path string) any { return kinds.Path(path).In(o.decoded()) }

// json is the value at a dotted path, as JSON.
func (o owner) json(path string) string { return string(must(json.Marshal(o.get(path)))) }

func (o owner) annotation(key string) string {
	return (&unstructured.Unstructured{Object: o.decoded()}).GetAnnotations()[key]
}

func (o owner) counter() string { return o.annotation(history.RevisionAnnotation) }
func (o owner) text() string    { return o.annotation(history.Annotation) }

// bare is the owner as a file in Git has it.
func (o owner) bare() owner {
	return o.unannotate(history.Annotation).unannotate(history.RevisionAnnotation).unannotate(history.BootstrapAnnotation)
}

type option func(*history.Write)

func dryRun(w *history.Write)    { w.DryRun = true }
func converted(w *history.Write) { w.Converted = true }

func by(user string) option        { return func(w *history.Write) { w.User = user } }
func keep(n int) option            { return func(w *history.Write) { w.Keep = n } }
func after(d time.Duration) option { return func(w *history.Write) { w.Time = morning.Add(d) } }

// admit returns what the API server would store. It holds every write in these
// tests to the rule that nothing but our annotations may change.
func admit(t testing.TB, old, object owner, options ...option) (owner, history.Result) {
	t.Helper()
	w := history.Write{Object: object, OldObject: old, User: "ana", Manager: "kubectl-edit", Time: morning}
	for _, apply := range options {
		apply(&w)
	}
	result, err := history.Record(w)
	require.NoError(t, err)
	if result.Patch == nil {
		return object, result
	}
	patched, err := must(jsonpatch.DecodePatch(result.Patch)).Apply(object)
	require.NoError(t, err)
	stored := owner(canonical(patched))
	require.Equal(t, string(object.bare()), string(stored.bare()))
	return stored, result
}

func create(t testing.TB, object owner, options ...option) owner {
	t.Helper()
	return update(t, nil, object, options...)
}

func update(t testing.TB, old, object owner, options ...option) owner {
	t.Helper()
	stored, _ := admit(t, old, object, options...)
	return stored
}

// mdAt is a MachineDeployment whose revision n, from 2 on, has the tier "tn".
func mdAt(t testing.TB, revision int, options ...option) owner {
	t.Helper()
	o := create(t, md(), options...)
	for n := 2; n <= revision; n++ {
		o = update(t, o, o.tier("t"+strconv.Itoa(n)), options...)
	}
	return o
}

func read(t testing.TB, o owner) *history.History {
	t.Helper()
	h, err := history.Read(o)
	require.NoError(t, err)
	return h
}

func numbers(entries []history.Entry) []int64 {
	var revisions []int64
	for _, entry := range entries {
		revisions = append(revisions, entry.Revision)
	}
	return revisions
}

func withoutPriors(entries ...history.Entry) []history.Entry {
	entries = slices.Clone(entries)
	for i := range entries {
		entries[i].Prior = nil
	}
	return entries
}

// at is the tracked fields of a revision.
func at(t testing.TB, o owner, revision int64) owner {
	t.Helper()
	fields, err := read(t, o).At(revision)
	require.NoError(t, err)
	return owner(fields)
}

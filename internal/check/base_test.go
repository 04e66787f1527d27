package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/report"
)

// smallFleet has two classic clusters that share a template, and two of a class. No two objects have one name.
var smallFleet = func() map[string]string {
	const core, infra = "cluster.x-k8s.io/v1beta2", "infrastructure.cluster.x-k8s.io/v1beta2"
	objects := map[string]string{}
	add := func(version, kind, name, spec string) {
		objects[name] = fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, annotations: {}}, spec: {%s}}", version, kind, name, spec)
	}
	ref := func(kind, name string) string {
		return fmt.Sprintf("{apiGroup: infrastructure.cluster.x-k8s.io, kind: %s, name: %s}", kind, name)
	}
	for _, name := range []string{"a", "b"} {
		add(core, "Cluster", name, "infrastructureRef: "+ref("AWSCluster", name+"-aws"))
		add(infra, "AWSCluster", name+"-aws", "")
		add(core, "MachineDeployment", name+"-own",
			"clusterName: "+name+", template: {spec: {infrastructureRef: "+ref("AWSMachineTemplate", name+"-template")+"}}")
		add(core, "MachineDeployment", name+"-common",
			"clusterName: "+name+", template: {spec: {infrastructureRef: "+ref("AWSMachineTemplate", "common")+"}}")
		add(infra, "AWSMachineTemplate", name+"-template", "")
	}
	add(infra, "AWSMachineTemplate", "common", "")
	add(infra, "AWSClusterTemplate", "class-template", "")
	add(core, "ClusterClass", "class",
		"infrastructure: {templateRef: {apiVersion: "+infra+", kind: AWSClusterTemplate, name: class-template}}")
	add(core, "Cluster", "c", "topology: {classRef: {name: class}}")
	add("cluster.x-k8s.io/v1beta1", "Cluster", "d", "topology: {class: class}")
	add("v1", "Secret", "secret", "")
	add("v1", "Namespace", "home", "")
	return objects
}()

func inputOf(t *testing.T, objects map[string]string) *manifest.Input {
	var file strings.Builder
	for _, object := range objects {
		file.WriteString("---\n" + object + "\n")
	}
	in, err := manifest.Read(manifest.Sources{Paths: []string{"-"}, Stdin: strings.NewReader(file.String())})
	require.NoError(t, err)
	require.Empty(t, in.Problems)
	return in
}

// fleetWith is smallFleet less some objects, and with one piece of text replaced in another.
func fleetWith(without []string, edited string, oldNew ...string) map[string]string {
	objects := map[string]string{}
	for name, object := range smallFleet {
		if name == edited {
			object = strings.NewReplacer(oldNew...).Replace(object)
		}
		if !slices.Contains(without, name) {
			objects[name] = object
		}
	}
	return objects
}

func namesOf(documents []*manifest.Document) (names []string) {
	for _, d := range documents {
		names = append(names, d.Object.GetName())
	}
	return names
}

// narrowed runs narrow on a change. The objects that live names are in the cluster.
func narrowed(
	t *testing.T, before, now map[string]string, prune bool, live map[string]string, funcs interceptor.Funcs,
) (*Run, *manifest.Input, *report.Report) {
	builder := fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithInterceptorFuncs(funcs)
	for _, d := range inputOf(t, live).Documents {
		object := d.Object.DeepCopy()
		if object.GetNamespace() == "" {
			object.SetNamespace("home")
		}
		builder.WithObjects(object)
	}
	r, in, leftOut := &Run{Client: builder.Build(), Namespace: "home"}, inputOf(t, now), &report.Report{}
	in.Base = inputOf(t, before)
	return r, r.narrow(t.Context(), in, prune, leftOut), leftOut
}

func skippedAs(out *report.Report, reason report.SkipReason) (names string) {
	for _, skipped := range out.Skipped {
		if skipped.Reason == reason {
			names += " " + skipped.Name
		}
	}
	return strings.TrimSpace(strings.ReplaceAll(names, "home/", ""))
}

var annotated = []string{"annotations: {}", "annotations: {a: b}"}

func TestAChangeReachesTheClustersThatDependOnIt(t *testing.T) {
	for name, test := range map[string]struct {
		edited    string
		oldNew    []string
		onlyLive  []string
		unreached string
	}{
		"no change reaches none":                        {unreached: "a b c d"},
		"nor does another layout of the same values":    {"a-own", []string{"spec: {", "spec: {  # why\n  "}, nil, "a b c d"},
		"nor does an object of another kind":            {"secret", annotated, nil, "a b c d"},
		"a pool reaches its cluster":                    {"a-common", annotated, nil, "b c d"},
		"so does its infrastructure":                    {"b-aws", annotated, nil, "a c d"},
		"so does a pool's template":                     {"a-template", annotated, nil, "b c d"},
		"also if the pool is only live":                 {"a-template", annotated, []string{"a-own"}, "b c d"},
		"a shared template reaches all its users":       {"common", annotated, nil, "c d"},
		"a pool that moves reaches both clusters":       {"a-own", []string{"clusterName: a", "clusterName: b"}, nil, "c d"},
		"a Cluster reaches the one whose part it takes": {"a", []string{"a-aws", "b-aws"}, nil, "c d"},
		"a topology reaches no other of its class":      {"c", annotated, nil, "a b d"},
		"a class reaches its Clusters in any version":   {"class", annotated, nil, "a b"},
		"so does its template":                          {"class-template", annotated, nil, "a b"},
		"also if the class is only live":                {"class-template", annotated, []string{"class"}, "a b"},
		"a Namespace reaches all that is in it":         {"home", annotated, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			live := map[string]string{}
			for _, name := range test.onlyLive {
				live[name] = smallFleet[name]
			}
			_, in, leftOut := narrowed(t, fleetWith(test.onlyLive, ""), fleetWith(test.onlyLive, test.edited, test.oldNew...), true, live,
				interceptor.Funcs{})
			assert.Equal(t, test.unreached, skippedAs(leftOut, report.SkippedCluster))
			assert.Empty(t, in.Deleted)
		})
	}
}

func TestTheNarrowedInputHasAllThatAReachedClusterNeeds(t *testing.T) {
	for edited, want := range map[string][]string{
		"a-own": {"a", "a-aws", "a-own", "a-common", "a-template", "common", "secret", "home"},
		"c":     {"c", "class", "class-template", "secret", "home"},
		"":      nil,
	} {
		_, in, _ := narrowed(t, smallFleet, fleetWith(nil, edited, annotated...), true, nil, interceptor.Funcs{})
		assert.ElementsMatch(t, want, namesOf(in.Documents), edited)
	}
}

func TestOnlyAChangedClassReachesALiveClusterInAnotherNamespace(t *testing.T) {
	far := strings.NewReplacer("name: c,", "name: e, namespace: far,", "name: class", "name: class, namespace: home").Replace(smallFleet["c"])
	for edited, want := range map[string]bool{"class-template": true, "c": false} {
		r, _, _ := narrowed(t, smallFleet, fleetWith(nil, edited, annotated...), true, map[string]string{"e": far}, interceptor.Funcs{})
		assert.Equal(t, want, r.reaches(graph.KeyAt("far", capi.ClusterRef("e"))), edited)
	}
}

func TestNoClusterIsRuledOutWhereLiveObjectsCannotBeListed(t *testing.T) {
	refuse := interceptor.Funcs{List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error {
		return errors.New("no")
	}}
	_, _, leftOut := narrowed(t, smallFleet, fleetWith(nil, "a-template", annotated...), true, nil, refuse)
	assert.Empty(t, leftOut.Skipped)
}

func TestARemovedObjectIsDeletedUnlessItIsNotPruned(t *testing.T) {
	for name, test := range map[string]struct {
		metadata                string
		noPrune, onlyLive, kept bool
	}{
		"by default":                  {metadata: "annotations: {}"},
		"with other options of Argo":  {metadata: "annotations: {argocd.argoproj.io/sync-options: Delete=false}"},
		"not with --prune=false":      {metadata: "annotations: {}", noPrune: true, kept: true},
		"not with Flux's annotation":  {metadata: "annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}", kept: true},
		"not with Flux's label":       {metadata: "labels: {kustomize.toolkit.fluxcd.io/prune: Disabled}", kept: true},
		"not with Argo's option":      {metadata: "annotations: {argocd.argoproj.io/sync-options: 'Validate=false, Prune=false'}", kept: true},
		"not if the live one has one": {metadata: "annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}", onlyLive: true, kept: true},
	} {
		t.Run(name, func(t *testing.T) {
			before, live := fleetWith(nil, "a-own", "annotations: {}", test.metadata), map[string]string{}
			if test.onlyLive {
				before, live["a-own"] = smallFleet, before["a-own"]
			}
			_, in, leftOut := narrowed(t, before, fleetWith([]string{"a-own"}, ""), !test.noPrune, live, interceptor.Funcs{})
			if test.kept {
				assert.Empty(t, in.Deleted)
				assert.Equal(t, "MachineDeployment a-own", skippedAs(leftOut, report.SkippedRemoval))
				assert.Equal(t, "a b c d", skippedAs(leftOut, report.SkippedCluster))
			} else {
				assert.Equal(t, []string{"a-own"}, namesOf(in.Deleted))
				assert.Equal(t, "b c d", skippedAs(leftOut, report.SkippedCluster))
			}
		})
	}
}

func TestPathsWithNothingOfClusterAPIAreNotNarrowedToAPass(t *testing.T) {
	unrelated := map[string]string{"secret": smallFleet["secret"]}
	r, _, _ := narrowed(t, unrelated, unrelated, true, nil, interceptor.Funcs{})
	assert.Nil(t, r.reach)
}

package integration

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/test/lab"
)

var k3s = id{schema.GroupVersionKind{Group: kinds.ControlPlaneGroup, Version: "v1beta2", Kind: "KThreesControlPlane"}, "shop-cp"}

func k3sCluster() manifests {
	return append(shop().with(cluster, `spec: {controlPlaneRef: {kind: KThreesControlPlane}}`).only(kcpTemplate, awsCluster, cluster), parse(`
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KThreesControlPlane
metadata: {name: shop-cp}
spec:
  replicas: 1
  version: v1.34.3+k3s1
  machineTemplate:
    metadata: {labels: {team: a}, annotations: {note: b}}
    nodeDrainTimeout: 2m
    infrastructureRef: `+fmt.Sprintf(awsRef, kcpTemplate.name)+`
  kthreesConfigSpec:
    preK3sCommands: [date]
    serverConfig: {clusterDomain: example.com}`)...)
}

func TestK3sWithItsRealController(t *testing.T) {
	long(t)
	host(t, lab.K3s)

	t.Run("a bad template is refused, and with preflight off the controller is denied for the same reason", func(t *testing.T) {
		s, file := alone(t), k3sCluster().with(kcpTemplate, badKey)
		const words = "sshKeyName must be one of ops, break-glass"
		s.kubectl(file, "apply").exits(1, "KThreesControlPlane shop-cp could not create machines", words)
		s.kubectl(file.with(k3s, mode("off")), "apply").exits(0)
		s.eventually("K3s has told of it in an Event", func(c *assert.CollectT) {
			assert.Regexp(c, "FailedInitialization.*"+words, s.kubectl(nil, "get", "events").stdout)
		})
		assert.Contains(t, s.await(cluster, converged, "False", "Blocked").Message, words)
		assert.Empty(t, s.list(capi.Machine))
	})

	t.Run("our clones are its own, its conditions are left alone, and it does not loop", func(t *testing.T) {
		s := alone(t)
		var mu sync.Mutex
		created := map[bool]map[string]string{false: {}, true: {}}
		s.webhook(hook{resources: "awsmachines, kthreesconfigs, machines", versions: "v1, v1beta2",
			handle: func(_ context.Context, r admission.Request) admission.Response {
				mu.Lock()
				defer mu.Unlock()
				created[*r.DryRun][r.Kind.Kind] = asCreated(objectIn(r))
				return admission.Allowed("")
			}})
		versions := s.record(k3s.kind)
		s.kubectl(k3sCluster(), "apply", "--warnings-as-errors").exits(0)
		s.eventually("it has made a Machine", func(c *assert.CollectT) { assert.Len(c, s.list(capi.Machine), 1) })
		s.plugin("check kthreescontrolplane/shop-cp").exits(0)
		mu.Lock()
		require.Len(t, created[false], 3)
		for kind, its := range created[false] {
			assert.YAMLEq(t, its, created[true][kind], kind)
		}
		mu.Unlock()

		s.await(cluster, admissible, "True", "Admitted")
		s.await(cluster, converged, "False", "Bootstrapping")
		for i := range 3 {
			s.edit(k3s, fmt.Sprintf(`spec: {machineTemplate: {metadata: {labels: {team: t%d}}}}`, i)).silent()
			s.eventually("the label reaches the Machine", func(c *assert.CollectT) {
				assert.Equal(c, fmt.Sprint("t", i), s.list(capi.Machine)[0].GetLabels()["team"])
			})
		}
		assert.Equal(t, []string{"4 InPlace", "3 InPlace", "2 InPlace", "1 Initial"}, s.revisions(k3s))
		histories := sets.New[string]()
		for _, version := range versions() {
			histories.Insert(version.GetAnnotations()[history.Annotation])
			assert.NotContains(t, fmt.Sprint(version.GetManagedFields()), "capiguard", "we never write its status")
		}
		assert.Len(t, histories, 4, "each edit writes our annotations once")
		assert.EqualValues(t, 4, s.get(k3s).GetGeneration())
		assert.NotEmpty(t, capi.Conditions(s.get(k3s)))
		assert.Len(t, s.list(capi.Machine), 1)

		s.policy("kthreesconfigs", "!object.spec.?postK3sCommands.hasValue()", "nothing afterwards")
		s.edit(k3s, `spec: {kthreesConfigSpec: {postK3sCommands: [date]}}`).refused("its KThreesConfig is denied: nothing afterwards")
	})

	t.Run("its published templates", func(t *testing.T) {
		host(t, lab.Azure)
		tryPublished(t, publishedBy(t, lab.K3s, "samples/*/*template*.yaml"), 2, 5)
	})
}

// generated is the end of a name that a controller or a probe makes up.
var generated = regexp.MustCompile(`shop-cp-\w{5}\b`)

// asCreated is what a creator decides of an object, as YAML.
func asCreated(object *unstructured.Unstructured) string {
	owners := object.GetOwnerReferences()
	for i := range owners {
		owners[i].BlockOwnerDeletion = nil // It takes a right that we have no other use for.
	}
	annotations := object.GetAnnotations()
	delete(annotations, "cluster.x-k8s.io/conversion-data")
	for key, value := range annotations {
		if gjson.Valid(value) {
			annotations[key] = gjson.Get(value, `@pretty:{"sortKeys":true}`).Raw
		}
	}
	return generated.ReplaceAllString(string(must(yaml.Marshal(map[string]any{
		"name": object.GetName(), "labels": object.GetLabels(), "annotations": annotations, "finalizers": object.GetFinalizers(),
		"owners": owners, "spec": object.Object["spec"],
	}))), "NAME")
}

package integration

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/test/lab"
)

const ourAccount = "system:serviceaccount:capiguard-system:capiguard"

// wiretap keeps the latest clone of each sort that each user sends.
type wiretap struct {
	mu   sync.Mutex
	sent map[string]map[string]*unstructured.Unstructured
}

func (s *sandbox) wiretap() *wiretap {
	w := &wiretap{sent: map[string]map[string]*unstructured.Unstructured{ourAccount: {}, lab.CAPIUser: {}}}
	s.webhook(hook{resources: "machines, awsmachines, kubeadmconfigs", mutating: true, first: true,
		handle: func(_ context.Context, r admission.Request) admission.Response {
			object := objectIn(r)
			sort := "worker " + object.GetKind()
			if _, ok := object.GetLabels()["cluster.x-k8s.io/control-plane"]; ok {
				sort = "control plane " + object.GetKind()
				if _, joins, _ := unstructured.NestedMap(object.Object, "spec", "joinConfiguration"); joins {
					sort += " to join"
				}
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			w.sent[r.UserInfo.Username][sort] = object
			return admission.Allowed("")
		}})
	return w
}

var (
	// Five characters of Cluster API's random alphabet, or what a probe has in their place.
	randomSuffix = regexp.MustCompile(`(probe|guard|[bcdfghjklmnpqrstvwxz24-9]{5})\b`)
	templateHash = regexp.MustCompile(`"machine-template-hash":"\d+`)
)

// comparable blanks random names and UIDs, and keeps their lengths.
func (w *wiretap) comparable(user string) map[string]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	clones := map[string]string{}
	for sort, object := range w.sent[user] {
		object = object.DeepCopy()
		object.SetManagedFields(nil)
		owners := object.GetOwnerReferences()
		for i := range owners {
			owners[i].UID, owners[i].BlockOwnerDeletion = "", nil
		}
		object.SetOwnerReferences(owners)
		text := randomSuffix.ReplaceAllString(string(must(object.MarshalJSON())), "XXXXX")
		clones[sort] = templateHash.ReplaceAllString(text, `"machine-template-hash":"`)
	}
	return clones
}

func TestOurClonesMatchThoseThatTheRealControllersSend(t *testing.T) {
	long(t)
	t.Parallel()
	const machine = `{metadata: {labels: {team: a}, annotations: {note: b}}, spec: {deletion: {nodeDrainTimeoutSeconds: 30},
		readinessGates: [{conditionType: Ready}], taints: [{key: dedicated, value: shop, effect: NoSchedule, propagation: Always}]}}`
	const metadata = `spec: {template: {metadata: {labels: {disk: fast}, annotations: {from: template}}}}`
	rich := living().
		with(kcp, `spec: {machineTemplate: `+machine+`}`, `spec: {kubeadmConfigSpec: {files: [{path: /a, content: b}], preKubeadmCommands: [c],
			initConfiguration: {skipPhases: [addon/kube-proxy]}, joinConfiguration: {nodeRegistration: {name: node}}}}`).
		with(md, eagerMD, `spec: {template: `+machine+`}`, `spec: {template: {spec: {failureDomain: zone-a, minReadySeconds: 5}}}`).
		with(kcpTemplate, metadata).with(mdTemplate, metadata).with(configTemplate, metadata)
	long := strings.Repeat("a", 55)

	for name, test := range map[string]struct {
		file  manifests
		sorts int
	}{
		"with every field that reaches a clone": {rich, 7},
		"with names that must be cut": {
			shop().with(kcp, `spec: {machineNaming: {template: "{{ .cluster.name }}-`+long+`-{{ .random }}"}}`).
				with(md, eagerMD, `spec: {machineNaming: {template: "{{ .random }}-{{ .machineSet.name }}"}}`, "metadata: {name: "+long+"aaaaa}"), 6,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			tap := s.wiretap()
			// The control plane's first Machine is probed only until it is initialized, and gets its failure domain from the Cluster.
			s.given(test.file.only(cluster, awsCluster))
			s.await(cluster, "InfrastructureReady", "True", "Ready")
			s.given(test.file.without(cluster, awsCluster).templatesFirst())

			s.eventually("the controllers have sent every sort of clone", func(c *assert.CollectT) {
				require.Len(c, tap.comparable(lab.CAPIUser), test.sorts)
			})
			ours := tap.comparable(ourAccount)
			for sort, theirs := range tap.comparable(lab.CAPIUser) {
				assert.JSONEq(t, theirs, ours[sort], sort)
			}
		})
	}
}

package cli

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// The objects of examples/cluster.yaml, by resource and name.
const (
	shopNamespace      = "namespaces/NAMESPACE"
	shopCluster        = "clusters/shop"
	shopControlPlane   = "kubeadmcontrolplanes/shop-cp"
	shopWorkers        = "machinedeployments/shop-workers"
	shopWorkerTemplate = "awsmachinetemplates/shop-workers"
	shopConfigTemplate = "kubeadmconfigtemplates/shop-workers"
)

// ownerAPI is as much of an API server as history, diff and undo need to decide
// and to print. It records histories, and its one webhook denies a Machine with
// the label cost-center: none. How writes fare in a real one is tested in the lab.
type ownerAPI struct {
	t   *testing.T
	url string
	// now is the time of the next write.
	now time.Time
	// unrecorded keeps writes out of the history, as when our server is down.
	unrecorded bool
	// settings are what our server says of itself.
	settings ping.Server
	// forbidden are requests, as "GET namespaces", that the caller may not make.
	forbidden  []string
	transcript strings.Builder

	mutex   sync.Mutex
	objects map[string]*unstructured.Unstructured
	kinds   map[string]schema.GroupVersionKind
}

// newOwnerAPI holds examples/cluster.yaml as Cluster API would default it, 40 days old.
// Changes are pairs of an object and a merge patch that it starts with.
func newOwnerAPI(t *testing.T, changes ...string) *ownerAPI {
	api := &ownerAPI{
		t: t, now: time.Now().AddDate(0, 0, -40), unrecorded: true, objects: map[string]*unstructured.Unstructured{},
		kinds: map[string]schema.GroupVersionKind{},
	}
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	api.url = server.URL

	example, err := os.ReadFile("../../examples/cluster.yaml")
	require.NoError(t, err)
	for _, document := range append(strings.Split(string(example), "\n---\n"),
		`{apiVersion: v1, kind: Namespace, metadata: {name: NAMESPACE}}`) {
		object := mergedWith(&unstructured.Unstructured{Object: map[string]any{}}, document)
		api.add(object)
		if kind := object.GroupVersionKind(); kind.Group != "" {
			api.add(mergedWith(capi.New(capi.CRD),
				`metadata: {labels: {cluster.x-k8s.io/v1beta2: v1beta2}, name: `+capi.GroupResource(kind.GroupKind()).String()+`}`))
			clone := kind.GroupVersion().WithKind(strings.TrimSuffix(kind.Kind, "Template"))
			api.kinds[capi.Resource(clone.Kind)] = clone
		}
	}
	api.kinds["machines"], api.kinds[tombstone.Resource] = capi.Machine, tombstone.Kind
	const inShop = `{cluster.x-k8s.io/cluster-name: shop}`
	api.edit(shopControlPlane, `spec: {rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}}`)
	api.edit(shopWorkers,
		`{metadata: {labels: `+inShop+`}, spec: {selector: {matchLabels: `+inShop+`}, template: {metadata: {labels: `+inShop+`}},
		rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}}}`)
	for change := range slices.Chunk(changes, 2) {
		api.edit(change[0], change[1])
	}
	api.unrecorded = false
	api.add(api.objects[shopControlPlane])
	api.add(api.objects[shopWorkers])
	return api
}

// mergedWith applies a merge patch in YAML to a copy of an object.
func mergedWith(object *unstructured.Unstructured, patch string) *unstructured.Unstructured {
	// The comment keeps flow style from being taken for JSON.
	changes, err := yaml.ToJSON([]byte("#\n" + patch))
	utilruntime.Must(err)
	return mergedWithJSON(object, changes)
}

func mergedWithJSON(object *unstructured.Unstructured, patch []byte) *unstructured.Unstructured {
	text, err := jsonpatch.MergePatch(jsonOf(object.Object), patch)
	utilruntime.Must(err)
	merged := &unstructured.Unstructured{}
	utilruntime.Must(merged.UnmarshalJSON(text))
	return merged
}

func jsonOf(value any) []byte {
	text, err := json.Marshal(value)
	utilruntime.Must(err)
	return text
}

func (a *ownerAPI) add(object *unstructured.Unstructured) {
	object.SetNamespace("NAMESPACE")
	object.SetUID("uid")
	object.SetResourceVersion("1")
	object.SetCreationTimestamp(metav1.NewTime(a.now))
	a.store(nil, object)
}

func (a *ownerAPI) edit(key string, patches ...string) {
	object := a.objects[key]
	for _, patch := range patches {
		object = mergedWith(object, patch)
	}
	a.store(a.objects[key], object)
}

func (a *ownerAPI) store(old, object *unstructured.Unstructured) {
	if capi.KindOf(object) != nil && !a.unrecorded {
		w := history.Write{Object: jsonOf(object), User: "kubernetes-admin", Manager: "kubectl-edit", Time: a.now}
		if old != nil {
			w.OldObject = jsonOf(old)
		}
		result, err := history.Record(w)
		utilruntime.Must(err)
		if result.Patch != nil {
			patch, err := jsonpatch.DecodePatch(result.Patch)
			utilruntime.Must(err)
			stamped, err := patch.Apply(w.Object)
			utilruntime.Must(cmp.Or(err, object.UnmarshalJSON(stamped)))
		}
	}
	resource := capi.Resource(object.GetKind())
	a.kinds[resource], a.objects[resource+"/"+object.GetName()] = object.GroupVersionKind(), object
}

func (a *ownerAPI) history(key string) *history.History {
	h, err := history.Read(jsonOf(a.objects[key]))
	require.NoError(a.t, err)
	return h
}

var apiPath = regexp.MustCompile(`^/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/[^/]+)?/([^/]+)/?([^/]*)$`)

func (a *ownerAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Get("fieldManager") == ping.Manager {
		w.Header().Set("Warning", fmt.Sprintf("299 - %q", "capiguard: "+ping.Reply{Server: a.settings}.Warning()))
	}
	var answer any
	if match := apiPath.FindStringSubmatch(r.URL.Path); match != nil {
		answer = a.answer(r, match[1], match[2])
	} else {
		answer = a.discovery(r.URL.Path)
	}
	if failure, failed := answer.(metav1.Status); failed {
		failure.Kind, failure.APIVersion, failure.Status = "Status", "v1", metav1.StatusFailure
		answer = failure
		w.WriteHeader(int(failure.Code))
	}
	_, _ = w.Write(jsonOf(answer))
}

func (a *ownerAPI) answer(r *http.Request, resource, name string) any {
	body, _ := io.ReadAll(r.Body)
	switch stored := a.objects[resource+"/"+name]; {
	case slices.Contains(a.forbidden, r.Method+" "+resource):
		return metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: resource + " is forbidden"}
	case r.Method == http.MethodPost && resource == "machines" && strings.Contains(string(body), `"cost-center":"none"`):
		return metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
			Message: `admission webhook "billing.example.com" denied the request: metadata.labels: Forbidden: cost-center must not be none`}
	case r.Method == http.MethodPost:
		return json.RawMessage(body)
	case name == "":
		list := capi.NewList(a.kinds[resource])
		selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
		utilruntime.Must(err)
		for _, key := range slices.Sorted(maps.Keys(a.objects)) {
			if strings.HasPrefix(key, resource+"/") && selector.Matches(labels.Set(a.objects[key].GetLabels())) {
				list.Items = append(list.Items, *a.objects[key])
			}
		}
		return list
	case stored == nil:
		return metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Message: name + " not found"}
	case r.Method == http.MethodPatch && !r.URL.Query().Has("dryRun"):
		a.store(stored, mergedWithJSON(stored, body))
	}
	return a.objects[resource+"/"+name]
}

func (a *ownerAPI) discovery(path string) any {
	var groups metav1.APIGroupList
	var resources metav1.APIResourceList
	for resource, kind := range a.kinds {
		version := metav1.GroupVersionForDiscovery{GroupVersion: kind.GroupVersion().String(), Version: kind.Version}
		if kind.Group != "" && !slices.ContainsFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == kind.Group }) {
			groups.Groups = append(groups.Groups, metav1.APIGroup{
				Name: kind.Group, Versions: []metav1.GroupVersionForDiscovery{version}, PreferredVersion: version,
			})
		}
		if strings.HasSuffix(path, "/"+version.GroupVersion) {
			resources.GroupVersion = version.GroupVersion
			resources.APIResources = append(resources.APIResources, metav1.APIResource{
				Name: resource, Kind: kind.Kind, Namespaced: kind != capi.CRD && kind != capi.Namespace,
			})
		}
	}
	switch {
	case path == "/api":
		return metav1.APIVersions{Versions: []string{"v1"}}
	case path == "/apis":
		return groups
	case resources.APIResources == nil:
		return metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound}
	default:
		return resources
	}
}

// run runs a command line that needs no quotes, and adds it to the transcript. There, lines of standard error start with "! ".
func (a *ownerAPI) run(line string) (stdout, stderr string, code int) {
	var out, errOut strings.Builder
	code = Main(append(strings.Fields(line), "--kubeconfig", os.DevNull, "--server", a.url, "--namespace", "NAMESPACE"),
		strings.NewReader(""), &out, &errOut)
	fmt.Fprintf(&a.transcript, "$ kubectl capiguard %s\n%s", line, &out)
	for line := range strings.Lines(errOut.String()) {
		a.transcript.WriteString("! " + line)
	}
	fmt.Fprintf(&a.transcript, "[exit %d]\n\n", code)
	return out.String(), errOut.String(), code
}

var update = flag.Bool("update", false, "rewrite the golden files in testdata")

// matches compares the transcript with testdata/NAME.golden.
func (a *ownerAPI) matches(name string) {
	a.t.Helper()
	path := filepath.Join("testdata", name+".golden")
	got := regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`).ReplaceAllString(a.transcript.String(), "YYYY-MM-DDThh:mm:ssZ")
	if *update {
		require.NoError(a.t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(a.t, err)
	assert.Equal(a.t, string(want), got)
}

const tierKey = "node.cluster.x-k8s.io/tier"

func machineLabel(key, value string) string {
	return fmt.Sprintf(`spec: {template: {metadata: {labels: {%s: %s}}}}`, key, value)
}

func withAnnotation(key, value string) string {
	return fmt.Sprintf(`metadata: {annotations: {%s: %+q}}`, key, value)
}

func workerVersion(version string) string {
	return `spec: {template: {spec: {version: ` + version + `}}}`
}

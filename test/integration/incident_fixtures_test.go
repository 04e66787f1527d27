package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
)

var (
	classMachines   = mdTemplate.named("standard-machine")
	classWorkers    = configTemplate.named("standard-worker")
	classKCP        = id{kcp.kind.GroupVersion().WithKind("KubeadmControlPlaneTemplate"), "standard"}
	restorableKinds = []schema.GroupVersionKind{capi.Cluster, capi.ClusterClass, kcp.kind, md.kind, configTemplate.kind, classKCP.kind}
)

// mark returns a time that every write so far is at or before, and every later one after. Revisions have whole seconds.
func (s *sandbox) mark() string {
	now := time.Now().Truncate(time.Second)
	s.eventually("the second is over", func(c *assert.CollectT) { assert.GreaterOrEqual(c, time.Since(now), time.Second) })
	return timeline.Instant(now)
}

// editAs is edit by another user, who gives a cause.
func (s *sandbox) editAs(user string, i id, patch, cause string) {
	s.t.Helper()
	s.kubectl(nil, "patch", strings.ToLower(i.kind.Kind), i.name, "--as", user, "--as-group", "system:masters",
		"--type=merge", "--patch", string(must(yaml.YAMLToJSON([]byte(both(patch, because(cause))))))).exits(0)
}

// specs are those of the objects that people write. Of a Cluster, that is its topology.
func (s *sandbox) specs() map[string]string {
	specs := map[string]string{}
	for _, kind := range restorableKinds {
		for _, object := range s.list(kind) {
			if kind == capi.Cluster {
				specs[capi.Short(&object)] = string(must(json.Marshal(kinds.Path("spec.topology").In(object.Object))))
			} else if !capi.TopologyOwned(&object) {
				specs[capi.Short(&object)] = string(must(json.Marshal(object.Object["spec"])))
			}
		}
	}
	return specs
}

// assertNoSecretInAnnotations looks at every object that has a history, and at the copies that Cluster API makes of those.
func (s *sandbox) assertNoSecretInAnnotations() {
	s.t.Helper()
	for _, kind := range append(slices.Clone(restorableKinds), capi.MachineSet) {
		for _, object := range s.list(kind) {
			assert.NotContains(s.t, fmt.Sprint(object.GetAnnotations()), secretContent, capi.Title(&object))
		}
	}
}

func apiServerFlag(value string) string {
	return `{clusterConfiguration: {apiServer: {extraArgs: [{name: audit-log-maxage, value: "` + value + `"}]}}}`
}

func kubeletFlag(value string) string {
	return `spec: {template: {spec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: cloud-provider, value: external}, ` +
		`{name: max-pods, value: "` + value + `"}]}}}}}`
}

func fileWith(content string) string { return `{files: [{path: /etc/motd, content: ` + content + `}]}` }

const taint = `taints: [{key: dedicated, value: batch, effect: NoSchedule, propagation: Always}]`

// converges waits for a cluster, and holds that a sound change never reads as Blocked or stalled on the way.
func (s *sandbox) converges(name string) {
	s.t.Helper()
	story := s.plugin("status cluster/" + name + " --wait --timeout=5m --stall-timeout=" + patience.String()).exits(0).stdout
	assert.NotContains(s.t, story, "Blocked")
}

// timelineOf has a line for each revision of a cluster since a time: its object, who is behind it, its cause and its values.
func (s *sandbox) timelineOf(name, since string) (lines []string) {
	for _, r := range gjson.Get(s.plugin("history cluster/"+name+" -o json --since "+since).exits(0).stdout, "revisions").Array() {
		line := fmt.Sprintf("%s by %s (%s):", r.Get("kind"), cmp.Or(r.Get("causedBy.user").Str, r.Get("user").Str), r.Get("cause"))
		for _, change := range r.Get("changes").Array() {
			line += " " + change.Get("field").Str + "=" + change.Get("to|@ugly").Raw
		}
		lines = append(lines, line)
	}
	return lines
}

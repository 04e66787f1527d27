package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/test/lab"
)

// secretContent is put into bootstrap files, and must show up nowhere else.
const secretContent = "correct-horse-battery-staple"

// id names an object in a test's namespace.
type id struct {
	kind schema.GroupVersionKind
	name string
}

func (i id) named(name string) id { return id{i.kind, name} }

// reference is how a ClusterClass refers to a template.
func (i id) reference() string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, name: %s}`, i.kind.GroupVersion(), i.kind.Kind, i.name)
}

func awsKind(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "infrastructure.cluster.x-k8s.io", Version: "v1beta2", Kind: kind}
}

func bootstrapKind(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "bootstrap.cluster.x-k8s.io", Version: "v1beta2", Kind: kind}
}

// The objects in examples/cluster.yaml.
var (
	cluster        = id{capi.Cluster, "shop"}
	awsCluster     = id{awsKind("AWSCluster"), "shop"}
	kcp            = id{kinds.KubeadmControlPlane.GroupVersionKind, "shop-cp"}
	kcpTemplate    = id{awsKind("AWSMachineTemplate"), "shop-cp"}
	md             = id{kinds.MachineDeployment.GroupVersionKind, "shop-workers"}
	mdTemplate     = id{awsKind("AWSMachineTemplate"), "shop-workers"}
	configTemplate = id{bootstrapKind("KubeadmConfigTemplate"), "shop-workers"}
)

// Merge patches, in YAML.
const (
	badKey        = `spec: {template: {spec: {sshKeyName: old-laptop}}}`
	badUser       = `spec: {template: {spec: {users: [{name: ops, sshAuthorizedKeys: ["ssh-rsa AAAA"]}]}}}`
	unbilledKCP   = `spec: {machineTemplate: {metadata: {labels: {cost-center: none}}}}`
	unbilledMD    = `spec: {template: {metadata: {labels: {cost-center: none}}}}`
	pausedCluster = `spec: {paused: true}`
	// A MachineSet otherwise makes no Machine until the control plane is up.
	eagerMD = `metadata: {annotations: {machineset.cluster.x-k8s.io/skip-preflight-checks: All}}`
)

func mode(value string) string {
	return fmt.Sprintf(`metadata: {annotations: {capiguard.io/preflight: %q}}`, value)
}

func tier(value string) string {
	return fmt.Sprintf(`spec: {template: {metadata: {labels: {node.cluster.x-k8s.io/tier: %q}}}}`, value)
}

func pointMD(template string) string {
	return fmt.Sprintf(`spec: {template: {spec: {infrastructureRef: {name: %s}}}}`, template)
}

func pointKCP(template string) string {
	return fmt.Sprintf(`spec: {machineTemplate: {spec: {infrastructureRef: {name: %s}}}}`, template)
}

// must is for fixtures, where an error is a mistake in the test itself.
func must[T any](value T, err error) T {
	utilruntime.Must(err)
	return value
}

// manifests is a file of objects. Its methods return changed copies.
type manifests []*unstructured.Unstructured

func parse(text string) manifests { return must(lab.Decode([]byte(text))) }

func example(name string) manifests {
	return parse(string(must(os.ReadFile(filepath.Join(env.Root, "examples", name)))))
}

func shop() manifests { return example("cluster.yaml") }

// living is the example with what the lab needs to bring it to life.
func living() manifests {
	return shop().with(cluster, `metadata: {labels: {lab.capiguard.io/run: "true"}}`).
		with(kcp, `spec: {kubeadmConfigSpec: `+externalEtcd+`}`)
}

const externalEtcd = `{clusterConfiguration: {etcd: {external: {endpoints: ["https://127.0.0.1:1"],
	caFile: /ca, certFile: /cert, keyFile: /key}}}}`

func (i id) is(object *unstructured.Unstructured) bool {
	return object.GetKind() == i.kind.Kind && object.GetName() == i.name
}

func (m manifests) get(i id) *unstructured.Unstructured {
	return m[slices.IndexFunc(m, i.is)].DeepCopy()
}

// with applies merge patches to one object.
func (m manifests) with(i id, patches ...string) manifests {
	changed := slices.Clone(m)
	changed[slices.IndexFunc(m, i.is)] = patched(m.get(i), patches...)
	return changed
}

func patched(object *unstructured.Unstructured, patches ...string) *unstructured.Unstructured {
	text := must(json.Marshal(object))
	for _, patch := range patches {
		text = must(jsonpatch.MergePatch(text, must(yaml.YAMLToJSON([]byte(patch)))))
	}
	return parse(string(text))[0]
}

// copyOf is one of the example's objects under another name.
func copyOf(i id, name string, patches ...string) *unstructured.Unstructured {
	return patched(shop().get(i), append(patches, "metadata: {name: "+name+"}")...)
}

func (m manifests) only(ids ...id) manifests {
	var kept manifests
	for _, i := range ids {
		kept = append(kept, m.get(i))
	}
	return kept
}

func (m manifests) without(ids ...id) manifests {
	return slices.DeleteFunc(slices.Clone(m), func(object *unstructured.Unstructured) bool {
		return slices.ContainsFunc(ids, func(i id) bool { return i.is(object) })
	})
}

func (m manifests) templatesFirst() manifests {
	var templates, rest manifests
	for _, object := range m {
		if strings.HasSuffix(object.GetKind(), "Template") {
			templates = append(templates, object)
		} else {
			rest = append(rest, object)
		}
	}
	return append(templates, rest...)
}

func (m manifests) String() string {
	var documents []string
	for _, object := range m {
		documents = append(documents, string(must(yaml.Marshal(object))))
	}
	return strings.Join(documents, "---\n")
}

// fault is one change that CAPI accepts and whose clone is then denied.
type fault struct {
	name           string
	changed, owner id
	patch          string
	words, reason  string
}

var faults = []fault{
	{name: "a forbidden SSH key", changed: kcpTemplate, owner: kcp, patch: badKey, words: "sshKeyName must be one of",
		reason: "InfrastructureDenied"},
	{
		name: "a slow disk", changed: kcpTemplate, owner: kcp, patch: `spec: {template: {spec: {rootVolume: {throughput: 50}}}}`,
		words: "throughput must be between", reason: "InfrastructureDenied",
	},
	{
		name: "a capacity block with no reservation", changed: mdTemplate, owner: md,
		patch: `spec: {template: {spec: {marketType: CapacityBlock}}}`,
		words: "capacityReservationID", reason: "InfrastructureDenied",
	},
	{name: "an RSA key for a user", changed: configTemplate, owner: md, patch: badUser, words: "must be ssh-ed25519 keys",
		reason: "BootstrapDenied"},
	{name: "an unbilled control plane", changed: kcp, owner: kcp, patch: unbilledKCP, words: "cost-center must not be none",
		reason: "MachineDenied"},
	{name: "unbilled workers", changed: md, owner: md, patch: unbilledMD, words: "cost-center must not be none", reason: "MachineDenied"},
	{
		name: "an RSA key on a control plane", changed: kcp, owner: kcp, words: "must be ssh-ed25519 keys", reason: "BootstrapDenied",
		patch: `spec: {kubeadmConfigSpec: {users: [{name: ops, sshAuthorizedKeys: ["ssh-rsa AAAA"]}]}}`,
	},
}

// installHouseRules applies the example policies. They bind every test's namespace.
func installHouseRules(ctx context.Context) error {
	for _, object := range example("policies.yaml") {
		if err := env.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	// Policies are loaded all together, so once a later one holds, these do.
	for _, object := range policyObjects("loaded", "default", "machines", "true", "unused") {
		if err := env.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	return awaitCanary(ctx, "default", "loaded", true)
}

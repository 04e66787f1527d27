package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

var secretsSeed = flag.Uint64("secrets.seed", 1, "The seed of the planted secrets.")

// The marks of planted values. A secret may show up nowhere. Free-form text is for a reader of the object alone.
const secretMark, freeFormMark = "hush", "quiet"

// planter fills in the placeholders of a manifest, with other values each time.
type planter struct{ *rand.Rand }

// In a manifest, NAMED is a secret that its field or its name gives away, SHAPED one that only its shape does, and FREE is free-form text.
var placeholder = regexp.MustCompile(`\b(NAMED|SHAPED|FREE)\b`)

func (p planter) plant(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(kind string) string {
		word := func(mark string) string {
			return mark + string([]byte{byte('a' + p.IntN(26)), byte('a' + p.IntN(26)), byte('a' + p.IntN(26))})
		}
		switch kind {
		case "FREE":
			return word(freeFormMark) + []string{"", "-7", ".example.com"}[p.IntN(3)]
		case "NAMED":
			return word(secretMark) + []string{"", "-7", "!2"}[p.IntN(3)]
		default:
			return []string{
				fmt.Sprintf("%s%016x%08x", secretMark, p.Uint64(), p.Uint32()), "https://ops:" + word(secretMark) + "@example.com",
				"token=" + word(secretMark) + "7",
			}[p.IntN(3)]
		}
	})
}

const (
	plantedAnnotations = `{annotations: {example.com/api-token: "NAMED", example.com/a: "SHAPED", example.com/b: "FREE"}}`
	plantedArguments   = `[{name: oidc-client-secret, value: "NAMED"}, {name: a, value: "SHAPED"}, {name: b, value: "FREE"}]`
	plantedEnvironment = `[{name: VAULT_ROLE_ID, value: "NAMED"}, {name: HTTPS_PROXY, value: "http://ops:NAMED@proxy.example.com"}]`
	// No program has those arguments. With the second command, WillNotStart only warns of them.
	plantedScripts = `["login NAMED", "touch /run/kubeadm/kubeadm.yaml"]`
	plantedFiles   = `[{path: /etc/a, content: "NAMED"}, {path: /etc/b, content: "one line\nand NAMED\n"}]`
	plantedKubeadm = `{
		files: ` + plantedFiles + `, preKubeadmCommands: ` + plantedScripts + `, bootCommands: ` + plantedScripts + `,
		users: [{name: ops, passwd: "NAMED", gecos: "FREE", sudo: "SHAPED"}], ntp: {servers: ["FREE"]}, mounts: [["FREE", /mnt, cifs, "SHAPED"]],
		clusterConfiguration: {apiServer: {extraArgs: ` + plantedArguments + `, extraEnvs: ` + plantedEnvironment + `}},
		joinConfiguration: {nodeRegistration: {kubeletExtraArgs: ` + plantedArguments + `}}}`
	plantedMachine = `{additionalTags: {db-password: "NAMED", a: "SHAPED", b: "FREE"}}`
)

// plantedKinds are those of other providers, for which the test installs CRDs of its own.
var plantedKinds = map[string]string{
	"controlplane/KThreesControlPlane": `kthreesConfigSpec: {files: ` + plantedFiles + `, postK3sCommands: ` + plantedScripts + `,
		serverConfig: {kubeAPIServerArg: ["etcd-password=NAMED", "a=SHAPED", "b=FREE"]}}`,
	"controlplane/RKE2ControlPlane": `files: ` + plantedFiles + `, preRKE2Commands: ` + plantedScripts + `,
		agentConfig: {kubelet: {extraArgs: ["--b=FREE"], extraEnv: {ANY: "NAMED"}}},
		serverConfig: {kubeAPIServer: {extraArgs: ["--oidc-client-secret=NAMED", "--a=SHAPED", "--b=FREE"]}}`,
	"controlplane/K0sControlPlane": `k0sConfigSpec: {args: ["--token", "NAMED", "--b=FREE"], preStartCommands: ` + plantedScripts + `,
		k0s: {spec: {storage: {kine: {dataSource: "NAMED"}}}}}`,
	"controlplane/TalosControlPlane": `controlPlaneConfig: {controlplane: {data: "NAMED", strategicPatches: ["a: NAMED"],
		configPatches: [{op: add, path: /machine/a, value: "NAMED"}]}}`,
	"bootstrap/TalosConfigTemplate": `template: {spec: {configPatches: [{op: add, path: /machine/a, value: {b: "NAMED"}}], hostname: "FREE"}}`,
	"infrastructure/PlantedManagedControlPlane": `aadProfile: {serverAppSecret: "NAMED"},
		addons: [{name: a, configuration: "a\nNAMED"}]`,
	"infrastructure/PlantedMachineTemplate": `template: {spec: {rootCAKey: "NAMED", userData: "NAMED",
		vmExtensions: [{name: a, protectedSettings: {any: "NAMED"}, settings: {a: "SHAPED", b: "FREE"}}]}}`,
}

// plantedFleet is a classic cluster, a topology, and an object of each other kind. Only the placeholders differ between two calls.
func (p planter) plantedFleet() manifests {
	const (
		variable = `{name: %s, required: false, schema: {openAPIV3Schema: {type: string, example: "%s"}}}`
		patch    = `{name: planted, definitions: [{
			selector: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate,
				matchResources: {machineDeploymentClass: {names: [general]}}},
			jsonPatches: [
				{op: add, path: /spec/template/spec/postKubeadmCommands, valueFrom: {template: "[login NAMED {{ .adminPassword }}]"}},
				{op: add, path: /spec/template/spec/users/0/gecos, valueFrom: {variable: note}},
				{op: add, path: /spec/template/spec/users/0/passwd, value: "NAMED"}]}]}`
	)
	classes := topology()
	classes = classes.with(class, `spec: {variables: [{name: diskThroughput, required: true, schema: {openAPIV3Schema: {type: integer}}}, `+
		fmt.Sprintf(variable+", "+variable+", "+variable, "adminPassword", "NAMED", "anything", "SHAPED", "note", "FREE")+`]}`)
	classes[slices.IndexFunc(classes, class.is)] = withPatch(classes, patch)
	fleet := slices.Concat(shop(), classes, machinePoolOf("shop"), manifests{healthCheckOf("workers")}).
		with(spotPool, `spec: {template: {metadata: `+plantedAnnotations+`}}`).
		with(spotInstances, `spec: `+plantedMachine).
		with(healthCheck, `metadata: `+plantedAnnotations).
		with(cluster, `metadata: `+plantedAnnotations).
		with(kcp, `spec: {kubeadmConfigSpec: `+plantedKubeadm+`, machineTemplate: {metadata: `+plantedAnnotations+`}}`).
		with(md, `spec: {template: {metadata: `+plantedAnnotations+`}}`).
		with(configTemplate, `spec: {template: {spec: `+plantedKubeadm+`, metadata: `+plantedAnnotations+`}}`).
		with(classWorkers, `spec: {template: {spec: `+plantedKubeadm+`}}`).
		with(classKCP, `spec: {template: {spec: {kubeadmConfigSpec: `+plantedKubeadm+`}}}`).
		with(awsCluster, `spec: `+plantedMachine).
		with(depot, `spec: {topology: {controlPlane: {metadata: `+plantedAnnotations+`}, variables: [{name: diskThroughput, value: 250},
			{name: adminPassword, value: "NAMED"}, {name: anything, value: "SHAPED"}, {name: note, value: "FREE"}]}}`)
	for _, name := range slices.Sorted(maps.Keys(plantedKinds)) {
		group, kind, _ := strings.Cut(name, "/")
		spec := plantedKinds[name]
		if group == "controlplane" {
			spec += `, version: v1.34.3, infrastructureTemplate: ` + fmt.Sprintf(awsRef, kcpTemplate.name)
		}
		fleet = append(fleet, parse(fmt.Sprintf(`{apiVersion: %s.cluster.x-k8s.io/v1, kind: %s, metadata: {name: planted}, spec: {%s}}`, group,
			kind, spec))...)
	}
	// As JSON, each placeholder stands in quotes.
	for i, object := range fleet {
		fleet[i] = parse(p.plant(string(must(object.MarshalJSON()))))[0]
	}
	return fleet
}

// leaks collects what must not hold a planted value.
type leaks struct {
	*sandbox
	searched int
}

func (l *leaks) none(where, text string, marks ...string) {
	l.t.Helper()
	l.searched += len(text)
	for _, mark := range append(marks, secretMark, "digest:") {
		if at := strings.Index(text, mark); at >= 0 {
			assert.Fail(l.t, "a planted value has leaked", "%s: …%s", where, text[max(at-200, 0):min(at+40, len(text))])
		}
	}
}

// inCheck searches all five formats of one run, and returns the text.
func (l *leaks) inCheck(file fmt.Stringer) run {
	l.t.Helper()
	var args []string
	dir := l.t.TempDir()
	formats := []string{"json", "junit", "markdown", "github"}
	for _, format := range formats {
		args = append(args, "--report", format+"="+filepath.Join(dir, format))
	}
	checked := l.check(file, args...)
	l.none("check", checked.stdout+checked.stderr, freeFormMark)
	for _, format := range formats {
		l.none("check -o "+format, string(must(os.ReadFile(filepath.Join(dir, format)))), freeFormMark)
	}
	return checked
}

func (l *leaks) inPlugin(line string) run {
	l.t.Helper()
	r := l.plugin(line)
	l.none(line, r.stdout+r.stderr, "sealed:")
	return r
}

// inTombstones deletes the objects of a file, each with a copy of itself in the annotation of a client-side apply.
func (l *leaks) inTombstones(file manifests) {
	l.t.Helper()
	since := l.mark()
	// Cluster API deletes nothing that belongs to a paused Cluster.
	for _, each := range []id{cluster, depot} {
		l.edit(each, pausedCluster).allowed()
	}
	// Cluster API refuses to delete a class that is in use.
	l.given(manifests{patched(file.get(class), `metadata: {name: unused}`)})
	file = file.with(class, `metadata: {name: unused}`)
	for _, object := range file {
		each := id{object.GroupVersionKind(), object.GetName()}
		l.edit(each, annotated(corev1.LastAppliedConfigAnnotation, string(must(object.MarshalJSON())))).allowed()
		l.none("the deletion of "+capi.Title(object), fmt.Sprint(l.delete(each).warnings), freeFormMark)
	}
	for _, object := range file {
		kept := string(must(json.Marshal(l.awaitTombstone(id{object.GroupVersionKind(), object.GetName()}))))
		l.none("the tombstone of "+capi.Title(object), kept)
		if strings.Contains(fmt.Sprint(object), secretMark) {
			assert.Contains(l.t, kept, "sealed:", capi.Title(object))
			l.inPlugin("undo --dry-run --force " + strings.ToLower(object.GetKind()) + "/" + object.GetName())
		}
	}
	l.inPlugin("history --since 1h -o wide")
	l.inPlugin("history --since 1h -o json")
	l.inPlugin("diff cluster/shop --since "+since).exits(0, "+++ /dev/null", "(hidden")
}

func TestNoPlantedSecretReachesAHistoryATombstoneAnEventAConditionALogOrAnOutput(t *testing.T) {
	long(t)
	s := alone(t).withoutHouseRules()
	clones := strings.Fields("bootstrap/KThreesConfig bootstrap/RKE2Config bootstrap/K0sControllerConfig bootstrap/TalosConfig " +
		"infrastructure/PlantedMachine")
	for _, name := range slices.AppendSeq(clones, maps.Keys(plantedKinds)) {
		group, kind, _ := strings.Cut(name, "/")
		s.installKind(group, kind, anyObject, atomicConditions)
	}
	p, l := planter{rand.New(rand.NewPCG(*secretsSeed, 0))}, &leaks{sandbox: s}
	first, changesImmutable := p.plantedFleet(), p.plantedFleet()
	second := changesImmutable.without(classKCP)
	apply := func(file manifests) run {
		applied := s.kubectl(file, "apply", "--server-side")
		l.none("kubectl apply", applied.stdout+applied.stderr, freeFormMark)
		return applied
	}
	require.Greater(t, strings.Count(first.String(), secretMark), 80, "the search would find them")
	apply(first.without(depot)).exits(0)
	s.await(class, "VariablesReady", "True", "VariablesReady")
	apply(first.only(depot)).exits(0)
	s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")

	l.inCheck(second).exits(0, "extraEnvs[HTTPS_PROXY].value: (hidden) -> (hidden)", "configPatches[0].value: (hidden) -> (hidden)")
	l.inCheck(changesImmutable.only(classKCP)).exits(1, "is immutable")
	l.inCheck(shop().with(kcp, `spec: {kubeadmConfigSpec: {joinConfiguration: {nodeRegistration: {name: a}}}}`)).
		exits(0, "extraEnvs[VAULT_ROLE_ID].value: (hidden) -> (not set)")
	l.inCheck(second.with(configTemplate,
		p.plant(`spec: {template: {spec: {files: [{content: "NAMED", contentFrom: {secret: {name: a, key: b}}, path: /a}]}}}`))).
		exits(1, "| - content: (hidden)")
	l.inCheck(manifests{withPatch(second, workerPatch("true", "sshKeyName", `{{ .adminPassword | upper | lower }}{{ .note }}: [`))}).
		exits(1, "rendered template: [redacted]")
	l.inCheck(verbatim(strings.Replace(second.String(), "example: "+secretMark, "pattern: ^never$\n        example: "+secretMark, 1))).
		exits(1, "adminPassword")
	l.inCheck(verbatim(p.plant("apiVersion: v1\nkind: Secret\nstringData:\n  password: \"NAMED\n"))).exits(2)
	mark := s.mark()
	apply(second).exits(0)

	// From here on, a policy quotes each bootstrap config that it denies.
	const quotes = `refused: ' + object.spec.users[0].passwd + ' ' + object.spec.users[0].gecos + ' ' +
		object.spec.preKubeadmCommands[0] + ' ' +
		object.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs.map(a, a.value).join(' ') + '`
	s.policy("kubeadmconfigs", "!has(object.spec.users)", quotes)
	s.await(md, admissible, "False", "BootstrapDenied")
	s.await(kcp, admissible, "False", "BootstrapDenied")
	l.inCheck(nil).exits(1, "refused: [redacted]")
	l.inCheck(first).exits(1, "refused: [redacted]")
	apply(p.plantedFleet().without(classKCP)).exits(0, "refused: [redacted]")

	for _, object := range second {
		stored := s.get(id{object.GroupVersionKind(), object.GetName()})
		l.none("the history of "+capi.Title(object), stored.GetAnnotations()[history.Annotation])
		l.none("the conditions of "+capi.Title(object), ourConditions(stored), freeFormMark)
		switch name := strings.ToLower(object.GetKind()) + "/" + object.GetName(); {
		case !strings.Contains(fmt.Sprint(object.Object["spec"]), secretMark):
		case kinds.WithHistory(object.GroupVersionKind()).Content.Reconciled: // Its controller may have added a revision.
			assert.Contains(t, stored.GetAnnotations()[history.Annotation], "sealed:", name)
			l.inPlugin("history " + name + " -o wide").exits(0)
			l.inPlugin("undo " + name + " --to-revision=1 --dry-run --partial --force")
		case stored.GetAnnotations()[history.RevisionAnnotation] > "2":
			l.inPlugin("history "+name+" --revision 2").exits(0, "(hidden")
			l.inPlugin("diff "+name+" 1 3").exits(0, "(hidden, changed)")
			l.inPlugin("undo " + name + " --to-revision=2 --dry-run --partial --force")
		default:
			assert.Fail(t, name+" lacks a revision for each apply")
		}
	}
	for _, line := range []string{
		"history --since 1h -o wide", "history --since 1h -o json", "diff cluster/shop --since " + mark, "diff cluster/depot --since " + mark,
		"undo cluster/shop --dry-run --partial --to-time " + mark, "undo cluster/depot --dry-run --partial --to-time " + mark, "status -o json",
	} {
		l.inPlugin(line)
	}
	l.inTombstones(second)
	events := s.kubectl(nil, "get", "events.events.k8s.io", "-o", `jsonpath={.items[?(@.reportingController=="capiguard")].note}`).
		exits(0, "refused: [redacted]")
	l.none("our Events", events.stdout, freeFormMark)
	l.none("the server's log", string(must(os.ReadFile(env.Server.Log))), freeFormMark)
	t.Logf("%d bytes were searched", l.searched)
}

func ourConditions(object *unstructured.Unstructured) (messages string) {
	for _, condition := range capi.Conditions(object) {
		if slices.Contains([]string{admissible, specConsistent, "ControlPlaneConverged"}, condition.Type) {
			messages += condition.Message + "\n"
		}
	}
	return messages
}

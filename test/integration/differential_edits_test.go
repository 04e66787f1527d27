package integration

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab/cloud"
)

// layout is a cluster for a walk to start from, with what may be edited in it. It has two pools.
// The fast one may take all its Machines down at once, so its rollouts end although no Machine boots.
// The slow one waits for its first new Machine, so its rollouts stay under way.
type layout struct {
	name  string
	start manifests
	// boots says that the lab brings the cluster to life.
	boots bool
	// poolFields are those of the fast pool, and slowZone is one that rolls the slow pool.
	poolFields, otherFields []knob
	slowZone                knob
	withThirdPool           func(manifests) manifests
}

// knob is a field, and some values for it in YAML.
type knob struct {
	// A template may get a new name, which starts with that of object.
	object id
	path   string
	values []string
}

// unset is a value that every knob has.
const unset = "null"

// knobs reads lines such as "spec.replicas: 0 | 1".
func knobs(object id, prefix, lines string) (all []knob) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		path, values, _ := strings.Cut(strings.TrimSpace(line), ": ")
		all = append(all, knob{object, prefix + path, append(strings.Split(values, " | "), unset)})
	}
	return all
}

const (
	// An owner hands these down to its Machines.
	machineMetadataKnobs = `
		metadata.labels[team]: shop | web | ""
		metadata.annotations[note]: hello | ""`
	machineKnobs = `
		deletion.nodeDrainTimeoutSeconds: 0 | 30
		deletion.nodeDeletionTimeoutSeconds: 0 | 10 | 20
		taints: [] | [{key: dedicated, effect: NoSchedule, propagation: Always}]
		taints[0].value: "" | batch`
	workerKnobs = machineKnobs + `
		failureDomain: zone-a | zone-b | ""
		minReadySeconds: 0 | 5`
	poolKnobs = `
		replicas: 0 | 1 | 2 | 3
		deletion.order: Oldest | Newest
		rollout.strategy.rollingUpdate.maxSurge: 0 | 1 | 2`
	kubeadmKnobs = `
		files[0].permissions: "0600" | "0644" | ""
		files[0].append: true | false
		files[0].content: one | two
		users[0].lockPassword: true | false
		users[0].sshAuthorizedKeys: [] | ["ssh-ed25519 AAAA"]
		ntp.enabled: true | false
		ntp: {} | {servers: [time.example]}
		verbosity: 0 | 2
		format: cloud-config
		preKubeadmCommands: [] | [date] | [date, id] | [id, date]
		joinConfiguration.nodeRegistration.imagePullPolicy: IfNotPresent | Always
		joinConfiguration.nodeRegistration.taints: [] | [{key: new, effect: NoSchedule}]
		joinConfiguration.nodeRegistration.kubeletExtraArgs[cluster-domain].value: "" | "0" | "50"`
	controlPlaneKnobs = kubeadmKnobs + `
		clusterConfiguration.controllerManager.extraArgs[cluster-name].value: "" | "0" | "4"
		clusterConfiguration.apiServer.extraVolumes[audit].readOnly: true | false
		initConfiguration.skipPhases: [] | [addon/kube-proxy]`
	awsKnobs = `
		instanceType: m6i.large | m7i.large
		sshKeyName: ops | ""
		publicIP: true | false
		additionalTags: {} | {team: shop}
		nonRootVolumes[0].encrypted: true | false
		nonRootVolumes[0].iops: 0 | 3000`

	// These give the knobs above their lists.
	kubeadmStart = `{files: [{path: /etc/motd, content: one, permissions: "0600"}], users: [{name: ops, lockPassword: false}],
		joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: cluster-domain, value: "110"}]}}}`
	controlPlaneStart = `{clusterConfiguration: {controllerManager: {extraArgs: [{name: cluster-name, value: "2"}]},
		apiServer: {extraVolumes: [{name: audit, hostPath: /var/audit, mountPath: /var/audit, readOnly: true}]}}}`
	awsStart    = `spec: {template: {spec: {nonRootVolumes: [{deviceName: /dev/sdb, size: 20, encrypted: true}]}}}`
	taintsStart = `taints: [{key: dedicated, value: web, effect: NoSchedule, propagation: Always}]`
	fastRollout = `rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 100%}}}`
)

func classicLayout() layout {
	pool := func(name string, patches ...string) *unstructured.Unstructured {
		selector := fmt.Sprintf(`spec: {selector: {matchLabels: {pool: %[1]s}}, template: {metadata: {labels: {pool: %[1]s}}}}`, name)
		return copyOf(md, name, append(patches, eagerMD, selector)...)
	}
	fast := md.named("fast")
	healthCheck := parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: extra},
		spec: {clusterName: shop, selector: {matchLabels: {pool: extra}}, checks: {nodeStartupTimeoutSeconds: 0}}}`)[0]
	return layout{
		name: "a classic cluster",
		start: append(shop().without(md).
			with(kcp, replicas(1), `spec: {kubeadmConfigSpec: `+kubeadmStart+`}`, `spec: {kubeadmConfigSpec: `+controlPlaneStart+`}`).
			with(configTemplate, `spec: {template: {spec: `+kubeadmStart+`}}`).with(mdTemplate, awsStart).with(kcpTemplate, awsStart),
			pool("fast", `spec: {replicas: 1, `+fastRollout+`, template: {spec: {failureDomain: zone-a, `+taintsStart+`}}}`), pool("slow"),
		).templatesFirst(),
		poolFields: slices.Concat(
			knobs(fast, "spec.", poolKnobs), knobs(fast, "spec.template.", machineMetadataKnobs),
			knobs(fast, "spec.template.spec.", workerKnobs),
		),
		otherFields: slices.Concat(
			knobs(kcp, "spec.machineTemplate.", machineMetadataKnobs), knobs(kcp, "spec.machineTemplate.spec.", machineKnobs),
			knobs(kcp, "spec.kubeadmConfigSpec.", controlPlaneKnobs), knobs(kcp, "spec.", `remediation.maxRetry: 0 | 2`),
			knobs(configTemplate, "spec.template.spec.", kubeadmKnobs),
			knobs(mdTemplate, "spec.template.spec.", awsKnobs), knobs(kcpTemplate, "spec.template.spec.", awsKnobs),
			knobs(fast, "spec.template.spec.", `version: v1.34.2 | v1.34.3`),
			knobs(cluster, "", machineMetadataKnobs), knobs(awsCluster, "spec.", `additionalTags: {} | {team: shop}`),
		),
		slowZone: knobs(md.named("slow"), "spec.template.spec.", `failureDomain: zone-a | zone-b`)[0],
		withThirdPool: func(file manifests) manifests {
			added := patched(file.get(fast), replicas(1), `{metadata: {name: extra}, spec: {selector: {matchLabels: {pool: extra}}}}`,
				`spec: {template: {metadata: {labels: {pool: extra}}}}`)
			return append(slices.Clone(file), added, healthCheck)
		},
	}
}

const poolsPath = "spec.topology.workers.machineDeployments"

func topologyLayout() layout {
	entry := func(name, fields string) string {
		return `{class: general, name: ` + name + `, ` + eagerMD + `, ` + fields + `}`
	}
	controlPlane := func(config string) string { return `spec: {template: {spec: {kubeadmConfigSpec: ` + config + `}}}` }
	machine, worker := mdTemplate.named("standard-machine"), configTemplate.named("standard-worker")
	const fast = poolsPath + "[fast]."
	return layout{
		name: "a topology",
		start: topology().with(machine, awsStart).with(worker, `spec: {template: {spec: `+kubeadmStart+`}}`).
			with(classKCP, controlPlane(kubeadmStart), controlPlane(controlPlaneStart)).
			with(depot, pools(
				entry("fast", `replicas: 1, failureDomain: zone-a, `+fastRollout+`, `+taintsStart), entry("slow", `replicas: 2`),
			)),
		poolFields: knobs(depot, fast, poolKnobs+machineMetadataKnobs+workerKnobs+`
			variables.overrides: [] | [{name: diskThroughput, value: 250}] | [{name: diskThroughput, value: 400}]`),
		otherFields: slices.Concat(
			knobs(depot, "spec.topology.controlPlane.", machineMetadataKnobs+machineKnobs),
			knobs(depot, "spec.topology.", `variables[diskThroughput].value: 0 | 250 | 300`), knobs(depot, "", machineMetadataKnobs),
			knobs(class, "spec.workers.machineDeployments[0].", machineMetadataKnobs+workerKnobs),
			knobs(classKCP, "spec.template.spec.kubeadmConfigSpec.", controlPlaneKnobs),
			knobs(worker, "spec.template.spec.", kubeadmKnobs), knobs(machine, "spec.template.spec.", awsKnobs),
		),
		slowZone: knobs(depot, poolsPath+"[slow].", `failureDomain: zone-a | zone-b`)[0],
		withThirdPool: func(file manifests) manifests {
			entries := valueIn(file.get(depot).Object, poolsPath).([]any)
			entries = append(entries, decoded(entry("extra", `replicas: 1, `+fastRollout)))
			return file.with(depot, `spec: {topology: {workers: {machineDeployments: `+inJSON(entries)+`}}}`)
		},
	}
}

func livingLayout() layout {
	l := topologyLayout()
	l.name, l.boots = "a living topology", true
	l.start = l.start.with(depot, `metadata: {labels: {`+cloud.RunLabel+`: "true"}}`).
		with(classKCP, `spec: {template: {spec: {kubeadmConfigSpec: `+externalEtcd+`}}}`,
			// Cluster API replaces the first Machine at once if only the later ones get this argument.
			`spec: {template: {spec: {kubeadmConfigSpec: {initConfiguration: {nodeRegistration: {
				kubeletExtraArgs: [{name: cluster-domain, value: "110"}]}}}}}}`)
	return l
}

// live makes the edits that need Machines to boot.
func (w *walk) live() {
	set := func(path, value string) {
		require.True(w.t, w.set(knob{object: depot, path: path}, value), "%s was refused", path)
	}
	const slow = poolsPath + "[slow]."
	const deferral = slow + "metadata.annotations[" + clusterv1.ClusterTopologyDeferUpgradeAnnotation + "]"
	set(deferral, `""`)
	set("spec.topology.version", "v1.34.4")
	w.unchanged()
	set(slow+"replicas", "1")
	set(deferral, unset)

	// The cloud refuses this pool's next Machines, so the rollout stays under way until it is reverted.
	set(slow+"metadata.labels["+cloud.RefuseLabel+"]", "always")
	set(slow+"failureDomain", "zone-b")
	set(slow+"failureDomain", unset)
}

// draw makes at least n edits. The moves come in turn, and each walk starts at another row, so that a short run has every kind.
func (w *walk) draw(n, turn int) {
	moves := []func(){
		w.editAField, w.revertInMidRollout, w.editAField,
		w.editAField, w.editAfterAnotherManager, w.editAField,
		w.addAndRemoveAPool, w.editAField, w.editAField,
		w.editAField, w.editAgainInMidRollout, w.editAField,
		w.editWhatFluxIgnores, w.editAfterAnotherManager, w.editAField,
	}
	for end := w.edits + n; w.edits < end; turn++ {
		moves[turn%len(moves)]()
	}
}

func (w *walk) addAndRemoveAPool() {
	original := w.file
	w.try("a pool is added", w.withThirdPool(original))
	w.try("the pool is removed", original)
}

func (w *walk) unchanged() { w.try("an unchanged file", w.file) }

// editAField takes half of the edits back that make the control plane's Machine out of date.
func (w *walk) editAField() {
	original := w.file
	w.set(w.pick(slices.Concat(w.poolFields, w.otherFields)))
	if w.now.staleControlPlane() != nil && w.random.IntN(2) == 0 {
		w.try("the last edit is reverted", original)
	}
	// Cluster API cannot replace a control plane's only Machine while that has not booted.
	if stale := w.now.staleControlPlane(); stale != nil {
		w.remove(id{capi.Machine, stale.GetName()})
		w.settle()
	}
}

func (w *walk) revertInMidRollout() {
	original := w.file
	w.set(w.pick([]knob{w.slowZone}))
	w.unchanged()
	w.try("the rollout is reverted", original)
}

func (w *walk) editAgainInMidRollout() {
	for range 2 {
		w.set(w.pick([]knob{w.slowZone}))
	}
}

// editAfterAnotherManager has someone else set a field, by an apply or as kubectl edit does, before the file is applied twice.
func (w *walk) editAfterAnotherManager() {
	k, value := w.pick(w.poolFields)
	for value == unset || slices.Contains([]string{`""`, "[]"}, value) || strings.Contains(k.path, "[0]") {
		k, value = w.pick(w.poolFields) // The API server may refuse those.
	}
	manager, live := "autoscaler", w.get(k.object)
	if w.random.IntN(2) == 0 {
		part := w.object(k.object)
		if k.object == depot {
			put(part.Object, steps(poolsPath), decoded(`[{name: fast}]`))
		}
		put(part.Object, steps(k.path), decoded(value))
		applied := client.ApplyConfigurationFromUnstructured(part)
		require.NoError(w.t, env.Client.Apply(w.t.Context(), applied, client.FieldOwner(manager), client.ForceOwnership))
	} else {
		manager = "kubectl-edit"
		edited := live.DeepCopy()
		put(edited.Object, steps(k.path), decoded(value))
		require.NoError(w.t, env.Client.Patch(w.t.Context(), edited, client.MergeFrom(live), client.FieldOwner(manager)))
	}
	w.drifted = true
	w.settle()
	w.try(fmt.Sprintf("an unchanged file, after %s set %s to %s", manager, k.path, value), w.file)
	w.set(w.pick([]knob{k}))
}

// editWhatFluxIgnores edits a field of an object that Flux is told to leave alone.
func (w *walk) editWhatFluxIgnores() {
	if w.tool.name != fluxTool {
		return
	}
	k, value := w.pick(w.poolFields)
	original, file := w.file, w.edited(k, value)
	mark := []string{"ssa: IfNotPresent", "ssa: Ignore", "reconcile: disabled"}[w.random.IntN(3)]
	w.try(fmt.Sprintf("%s is set to %s under %s", k.path, value, mark),
		file.with(k.object, `metadata: {annotations: {kustomize.toolkit.fluxcd.io/`+mark+`}}`))
	w.try("the last edit is reverted", original)
}

// pick draws a knob, and a value that changes the file.
func (w *walk) pick(from []knob) (knob, string) {
	for {
		k := from[w.random.IntN(len(from))]
		value := k.values[w.random.IntN(len(k.values))]
		object := w.file[w.indexOf(k)]
		if edited := object.DeepCopy(); put(edited.Object, steps(k.path), decoded(value)) && !reflect.DeepEqual(object, edited) {
			return k, value
		}
	}
}

func (w *walk) indexOf(k knob) int {
	return slices.IndexFunc(w.file, func(object *unstructured.Unstructured) bool {
		return object.GetKind() == k.object.kind.Kind && strings.HasPrefix(object.GetName(), k.object.name)
	})
}

func (w *walk) set(k knob, value string) (stored bool) {
	file := w.edited(k, value)
	old := inJSON(valueIn(w.file[w.indexOf(k)].Object, k.path))
	return w.try(fmt.Sprintf("%s %s: %s -> %s", titleOf(file[w.indexOf(k)]), k.path, old, value), file)
}

// edited is the file with one field changed. A template that is immutable gets a new name, and so does any other half of the time.
func (w *walk) edited(k knob, value string) manifests {
	file := parse(w.file.String())
	object := file[w.indexOf(k)]
	put(object.Object, steps(k.path), decoded(value))
	if !strings.HasSuffix(object.GetKind(), "Template") || object.GetKind() == configTemplate.kind.Kind && w.random.IntN(2) == 0 {
		return file
	}
	name := fmt.Sprint(k.object.name, "-", w.edits)
	for _, user := range file {
		repoint(user.Object["spec"], object, name)
	}
	object.SetName(name)
	return file
}

// repoint gives every reference to a template a new name.
func repoint(value any, template *unstructured.Unstructured, name string) {
	switch value := value.(type) {
	case map[string]any:
		if value["kind"] == template.GetKind() && value["name"] == template.GetName() {
			value["name"] = name
		}
		for _, member := range value {
			repoint(member, template, name)
		}
	case []any:
		for _, item := range value {
			repoint(item, template, name)
		}
	}
}

func (m manifests) has(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(m, id{object.GroupVersionKind(), object.GetName()}.is)
}

func (w *walk) prune(objects manifests) {
	for _, object := range objects {
		err := env.Client.Delete(w.t.Context(), w.object(id{object.GroupVersionKind(), object.GetName()}))
		require.NoError(w.t, client.IgnoreNotFound(err))
	}
}

func decoded(value string) any { return parse(`{kind: Value, it: ` + value + `}`)[0].Object["it"] }

var pathStep = regexp.MustCompile(`\[([^\]]+)\]|([^.\[\]]+)`)

// steps splits a path as a plan writes it. Brackets hold a key, or the name or the index of an item.
func steps(path string) (names []string) {
	for _, match := range pathStep.FindAllStringSubmatch(path, -1) {
		names = append(names, cmp.Or(match[1], match[2]))
	}
	return names
}

// below is nil if a value has nothing by that name.
func below(value any, name string) any {
	if members, ok := value.(map[string]any); ok {
		return members[name]
	}
	items, _ := value.([]any)
	for i, item := range items {
		if strconv.Itoa(i) == name || below(item, "name") == name {
			return item
		}
	}
	return nil
}

func valueIn(value any, path string) any {
	for _, name := range steps(path) {
		value = below(value, name)
	}
	return value
}

// put sets a field, or with nil removes it and the objects that this leaves empty. It is false if the path lacks its item of a list.
func put(object map[string]any, path []string, value any) bool {
	name := path[0]
	if len(path) == 1 {
		if object[name] = value; value == nil {
			delete(object, name)
		}
		return true
	}
	if _, isList := object[name].([]any); isList || path[1] == "0" {
		item, found := below(object[name], path[1]).(map[string]any)
		return found && put(item, path[2:], value)
	}
	members, found := object[name].(map[string]any)
	if !found {
		members = map[string]any{}
	}
	ok := put(members, path[1:], value)
	if object[name] = members; len(members) == 0 {
		delete(object, name)
	}
	return ok
}

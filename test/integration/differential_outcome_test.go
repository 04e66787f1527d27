package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/test/lab/cloud"
)

// This file tells what an edit did from the API server's objects alone. It must use none of the planner's code.

// stored is a namespace at rest.
type stored struct {
	// objects are those of the file, and the owners of a topology, each under its title in a plan.
	objects map[string]*storedObject
	// templates also has those that a topology made.
	templates manifests
}

type storedObject struct {
	*unstructured.Unstructured
	// An owner has Machines: those that Cluster API takes for up to date, and the others.
	current, stale manifests
}

func (s stored) staleControlPlane() *unstructured.Unstructured {
	for _, object := range s.objects {
		if object.GetKind() == kcp.kind.Kind && object.stale != nil {
			return object.stale[0]
		}
	}
	return nil
}

func ofTopology(object *unstructured.Unstructured) bool {
	_, owned := object.GetLabels()[clusterv1.ClusterTopologyOwnedLabel]
	return owned && object.GetKind() != capi.Cluster.Kind
}

func titleOf(object *unstructured.Unstructured) string {
	switch {
	case !ofTopology(object):
		return object.GetKind() + " " + object.GetName()
	case object.GetKind() == kcp.kind.Kind:
		return "control plane"
	default:
		return "pool " + object.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel]
	}
}

// settle waits until Cluster API has done all that it can. That may be several rollouts, one after another.
func (w *walk) settle() {
	isTopology := slices.ContainsFunc(w.file, depot.is)
	if isTopology {
		w.wakeTopology()
	}
	require.EventuallyWithT(w.t, func(c *assert.CollectT) {
		if isTopology {
			object := must(w.find(depot))
			condition := conditionOf(object, clusterv1.ClusterTopologyReconciledCondition)
			require.Equal(c, object.GetGeneration(), condition.ObservedGeneration)
			require.Contains(c, []string{
				clusterv1.ClusterTopologyReconcileSucceededReason,
				clusterv1.ClusterTopologyReconciledMachineDeploymentsUpgradeDeferredReason,
			}, condition.Reason, condition.Message)
		}
		w.now = stored{objects: w.ownersAtRest(c)}
	}, 5*patience, 5*tick, "waiting until Cluster API rests after edit %d", w.edits)

	for _, kind := range []schema.GroupVersionKind{
		capi.Cluster, capi.ClusterClass, clusterv1.GroupVersion.WithKind("MachineHealthCheck"), awsCluster.kind,
		awsKind("AWSClusterTemplate"), mdTemplate.kind, configTemplate.kind, classKCP.kind,
	} {
		for _, object := range w.list(kind) {
			if strings.HasSuffix(kind.Kind, "Template") {
				w.now.templates = append(w.now.templates, &object)
			}
			if !ofTopology(&object) {
				w.now.objects[titleOf(&object)] = &storedObject{Unstructured: &object}
			}
		}
	}
}

// wakeTopology gives the Cluster a new generation, by a change that means nothing. An edit of a
// class or of its templates gives it none, so nothing else would show that its controller has seen one.
func (w *walk) wakeTopology() {
	w.eventually("the class is reconciled", func(c *assert.CollectT) { requireObserved(c, must(w.find(class))) })
	next := "false"
	if valueIn(w.get(depot).Object, "spec.paused") != nil {
		next = unset
	}
	w.edit(depot, `spec: {paused: `+next+`}`, client.FieldOwner("waker")).allowed()
}

func requireObserved(c *assert.CollectT, object *unstructured.Unstructured) {
	require.Nil(c, object.GetDeletionTimestamp(), "%s is being deleted", object.GetName())
	require.Equal(c, object.GetGeneration(), number(object, "status", "observedGeneration"), "%s is not reconciled", object.GetName())
}

// ownersAtRest reads each kind after the one whose controller writes it, so that none is older than what was observed of it.
func (w *walk) ownersAtRest(c *assert.CollectT) map[string]*storedObject {
	owners, byName := map[string]*storedObject{}, map[string]*storedObject{}
	for _, object := range slices.Concat(w.list(kcp.kind), w.list(md.kind)) {
		// A control plane that cannot reach its cluster never sets status.observedGeneration.
		seen := conditionOf(&object, clusterv1.MachinesUpToDateCondition).ObservedGeneration
		require.True(c, seen == object.GetGeneration() && object.GetDeletionTimestamp() == nil, "%s is not reconciled", object.GetName())
		if object.GetKind() == md.kind.Kind {
			requireObserved(c, &object)
		}
		owner := &storedObject{Unstructured: &object}
		owners[titleOf(&object)], byName[object.GetName()] = owner, owner
	}
	// A worker's own condition may lag. The revision of its MachineSet does not.
	isCurrent, missing := map[string]bool{}, map[string]int64{}
	for _, set := range w.list(capi.MachineSet) {
		requireObserved(c, &set)
		owner := byName[set.GetLabels()[clusterv1.MachineDeploymentNameLabel]]
		require.NotNil(c, owner, "%s has no owner", set.GetName())
		isCurrent[set.GetName()] = revisionOf(&set) == revisionOf(owner.Unstructured)
		missing[set.GetName()] = number(&set, "spec", "replicas")
	}
	for _, machine := range w.list(capi.Machine) {
		labels := machine.GetLabels()
		owner := byName[labels[clusterv1.MachineControlPlaneNameLabel]+labels[clusterv1.MachineDeploymentNameLabel]]
		require.True(c, owner != nil && machine.GetDeletionTimestamp() == nil, "%s is on its way out", machine.GetName())
		upToDate := conditionOf(&machine, clusterv1.MachineUpToDateCondition).Status
		if set := labels[clusterv1.MachineSetNameLabel]; set != "" {
			missing[set]--
			require.Equal(c, isCurrent[set], upToDate == metav1.ConditionTrue, "the condition of %s lags", machine.GetName())
		}
		require.NotEmpty(c, upToDate, "%s has no condition yet", machine.GetName())
		if _, refused := labels[cloud.RefuseLabel]; w.boots && !refused {
			ready := conditionOf(&machine, clusterv1.MachineReadyCondition).Status
			require.Equal(c, metav1.ConditionTrue, ready, "%s boots", machine.GetName())
		}
		if upToDate == metav1.ConditionTrue {
			owner.current = append(owner.current, &machine)
		} else {
			owner.stale = append(owner.stale, &machine)
		}
	}
	for set, n := range missing {
		require.Zero(c, n, "%s lacks so many Machines", set)
	}
	for title, owner := range owners {
		require.True(c, w.rests(owner), "%s has %d current and %d stale Machines", title, len(owner.current), len(owner.stale))
		if owner.GetKind() == md.kind.Kind {
			require.EqualValues(c, len(owner.current)+len(owner.stale), number(owner.Unstructured, "status", "replicas"), "%s lags", title)
		}
	}
	return owners
}

func revisionOf(object *unstructured.Unstructured) string {
	return object.GetAnnotations()[clusterv1.RevisionAnnotation]
}

// rests reports whether an owner's rollout has ended, or waits for a Machine that will never boot.
func (w *walk) rests(owner *storedObject) bool {
	surplus := len(owner.current) + len(owner.stale) - int(number(owner.Unstructured, "spec", "replicas"))
	switch {
	case owner.stale == nil:
		return surplus == 0
	case owner.GetKind() == kcp.kind.Kind:
		return !w.boots && surplus == 0
	case valueIn(owner.Object, "spec.rollout.strategy.rollingUpdate.maxUnavailable") == "100%":
		return false
	default:
		return surplus == 1 && slices.ContainsFunc(owner.current, func(machine *unstructured.Unstructured) bool {
			_, refused := machine.GetLabels()[cloud.RefuseLabel]
			return !w.boots || refused && valueIn(machine.Object, "status.nodeRef") == nil
		})
	}
}

// disagreements has a line for each way in which a plan differs from what happened.
func disagreements(plan report.Report, before, after stored) (faults []string) {
	changes := map[string]*report.Change{}
	for _, row := range plan.Objects {
		if title := row.Kind + " " + row.Name; row.Change.Matters() {
			if row.Part != "" {
				title = row.Part
			}
			changes[title] = row.Change
		}
	}
	var machines report.Counts
	var created, updated, deleted int
	for _, title := range sets.List(sets.KeySet(changes).Union(sets.KeySet(before.objects)).Union(sets.KeySet(after.objects))) {
		c := comparison{from: before.objects[title], to: after.objects[title], planned: report.Change{Effect: report.None}}
		if changes[title] != nil {
			c.planned = *changes[title]
		}
		switch {
		case c.from == nil && c.to == nil:
			c.differs("the object", c.planned.Effect, "it does not exist")
		case c.from == nil:
			created++
			// What comes with a new cluster or owner needs no line of its own. The totals have it.
			if changes[title] != nil || c.to.current != nil {
				c.equal("the effect", c.planned.Effect, report.Create)
			}
			c.equal("the Machines", c.planned.Counts, report.Counts{Create: len(c.to.current)})
		case c.to == nil:
			deleted++
			c.equal("the effect", c.planned.Effect, report.Delete)
			c.equal("the Machines", c.planned.Counts, report.Counts{Delete: len(c.from.current) + len(c.from.stale)})
		default:
			if c.compareUpdate(before, after); changes[title] != nil {
				updated++
			}
		}
		machines = machines.Plus(c.planned.Counts)
		for _, fault := range c.faults {
			faults = append(faults, title+": "+fault)
		}
	}
	totals := comparison{}
	if plan.Plan == nil {
		return append(faults, "there is no plan")
	}
	totals.equal("the total of Machines", plan.Plan.Machines, machines)
	totals.equal("the total of created objects", plan.Plan.Objects.Create, created)
	totals.equal("the total of updated objects", plan.Plan.Objects.Update, updated)
	totals.equal("the total of deleted objects", plan.Plan.Objects.Delete, deleted)
	return append(faults, totals.faults...)
}

// comparison is the plan for one object, and that object before and after.
type comparison struct {
	planned  report.Change
	from, to *storedObject
	faults   []string
}

func (c *comparison) differs(what string, planned, happened any) {
	c.faults = append(c.faults, fmt.Sprintf("%s: planned %v, happened %v", what, planned, happened))
}

func (c *comparison) equal(what string, planned, happened any) {
	if !reflect.DeepEqual(planned, happened) {
		c.differs(what, planned, happened)
	}
}

func (c *comparison) compareUpdate(before, after stored) {
	if c.planned.Effect == report.Create || c.planned.Deletes() || c.from.GetUID() != c.to.GetUID() {
		c.differs("the effect", c.planned.Effect, fmt.Sprintf("a change of its UID from %s to %s", c.from.GetUID(), c.to.GetUID()))
		return
	}
	from, to := contentOf(c.from.Unstructured), contentOf(c.to.Unstructured)
	changed := leaves(nil, from, to)
	if c.to.GetKind() == kcp.kind.Kind || c.to.GetKind() == md.kind.Kind {
		c.compareMachines()
		c.compareTemplates(before, after)
		// Of an owner, a plan tells what bears on its Machines. The names that a topology gives its templates are random.
		changed = slices.DeleteFunc(changed, func(path []string) bool {
			isRandom := ofTopology(c.to.Unstructured) && strings.HasSuffix(path[len(path)-2], "Ref")
			return path[0] == "metadata" || path[1] == "replicas" || isRandom
		})
	}
	// A topology's changes show in the lines of its parts.
	changed = slices.DeleteFunc(changed, func(path []string) bool { return path[1] == "topology" })
	c.compareValues("", from, to, changed)
	if c.planned.Effect != report.None && reflect.DeepEqual(from, to) {
		c.differs("the effect", c.planned.Effect, "nothing")
	}
}

// compareValues requires each value of the plan to be true, and each changed field to be among them. Kind is a template's, or "".
func (c *comparison) compareValues(kind string, from, to any, changed [][]string) {
	for _, value := range c.planned.Values {
		if value.Kind != kind {
			continue
		}
		was, is := valueIn(from, value.Field), valueIn(to, value.Field)
		fits := func(shown string, value any) bool {
			return strings.HasPrefix(shown, "(") || shown == inJSON(value) || shown == "" && value == nil
		}
		if reflect.DeepEqual(was, is) || !fits(value.From, was) || !fits(value.To, is) {
			c.differs("a field", value, inJSON(was)+" -> "+inJSON(is))
		}
		planned := steps(value.Field)
		changed = slices.DeleteFunc(changed, func(path []string) bool {
			n := min(len(path), len(planned))
			return slices.Equal(path[:n], planned[:n])
		})
	}
	for _, path := range changed {
		field := "[" + strings.Join(path, "][") + "]"
		happened := inJSON(valueIn(from, field)) + " -> " + inJSON(valueIn(to, field))
		c.differs(strings.TrimSpace(kind+" "+strings.Join(path, ".")), "nothing", happened)
	}
}

// compareTemplates covers the values in which the templates that an owner had differ from their successors.
func (c *comparison) compareTemplates(before, after stored) {
	for kind, paths := range map[id][]string{
		mdTemplate:     {"spec.machineTemplate.spec.infrastructureRef.name", "spec.template.spec.infrastructureRef.name"},
		configTemplate: {"spec.template.spec.bootstrap.configRef.name"},
	} {
		var from, to any
		for _, path := range paths {
			old, next := valueIn(c.from.Object, path), valueIn(c.to.Object, path)
			if old != next {
				from = valueIn(before.templates.get(kind.named(old.(string))).Object, "spec.template")
				to = valueIn(after.templates.get(kind.named(next.(string))).Object, "spec.template")
			}
		}
		c.compareValues(kind.kind.Kind, from, to, leaves(nil, from, to))
	}
	slices.Sort(c.faults)
}

// compareMachines goes by the Machines that were made and deleted. Where a rollout cannot end, a Machine that
// Cluster API has marked out of date counts as deleted, and one that the owner then lacks as made.
func (c *comparison) compareMachines() {
	from, to := number(c.from.Unstructured, "spec", "replicas"), number(c.to.Unstructured, "spec", "replicas")
	var scale *report.Scale
	if from != to {
		scale = &report.Scale{From: from, To: to}
	}
	c.equal("the scale", inJSON(c.planned.Scale), inJSON(scale))

	// A pool has a new revision for each rollout. A control plane's shows only in its Machines.
	rolls := revisionOf(c.from.Unstructured) != revisionOf(c.to.Unstructured)
	all, kept := slices.Concat(c.from.current, c.from.stale), c.to.current
	if c.to.GetKind() == kcp.kind.Kind {
		rolls = slices.ContainsFunc(c.from.current, func(machine *unstructured.Unstructured) bool { return !kept.has(machine) })
		// A Machine that was out of date and still is does not show whether this edit alone would have rolled it.
		rolls = rolls || c.from.stale != nil && c.to.stale != nil && c.planned.Rolls()
	}
	if !rolls {
		kept = slices.Concat(c.to.current, c.to.stale) // An earlier rollout is not this edit's doing.
	}
	var stays, changed int
	var changedFields [][]string
	for _, machine := range all {
		if kept.has(machine) {
			stays++
			if was, is := contentOf(machine), contentOf(kept.get(id{capi.Machine, machine.GetName()})); !reflect.DeepEqual(was, is) {
				changed, changedFields = changed+1, append(changedFields, leaves(nil, was, is)...)
			}
		}
	}
	made, deleted := max(int(to)-stays, 0), len(all)-stays
	replaced := min(made, deleted)
	happened := report.Counts{Create: made - replaced, Replace: replaced, InPlace: changed, Delete: deleted - replaced}
	c.equal(fmt.Sprint("the Machines, whose changes in place are ", changedFields), c.planned.Counts, happened)
	// A rollout that leaves every Machine alone may go by either name.
	if rolls && deleted > 0 && !c.planned.Rolls() {
		c.differs("the effect", c.planned.Effect, report.Rollout)
	}
	if !rolls && c.planned.Rolls() && c.to.GetKind() == md.kind.Kind {
		c.differs("the effect", report.Rollout, "no new revision")
	}
	if outOfDate := c.planned.Machines; outOfDate != nil && scale == nil && *outOfDate != deleted {
		c.differs("the Machines out of date", *outOfDate, deleted)
	}
}

// contentOf is an object's spec, labels and annotations, less the records that tools keep there.
func contentOf(object *unstructured.Unstructured) map[string]any {
	object = object.DeepCopy()
	annotations, _ := valueIn(object.Object, "metadata.annotations").(map[string]any)
	maps.DeleteFunc(annotations, func(key string, _ any) bool {
		return key == corev1.LastAppliedConfigAnnotation || strings.HasPrefix(key, "capiguard.io/") ||
			strings.HasPrefix(key, "topology.internal.cluster.x-k8s.io/")
	})
	if len(annotations) == 0 {
		annotations = nil
	}
	switch object.GetKind() {
	case capi.Cluster.Kind:
		unstructured.RemoveNestedField(object.Object, "spec", "paused") // See wakeTopology.
	case capi.Machine.Kind:
		// These come some time after the Machine.
		unstructured.RemoveNestedField(object.Object, "spec", "bootstrap", "dataSecretName")
		unstructured.RemoveNestedField(object.Object, "spec", "providerID")
	}
	return map[string]any{
		"metadata": map[string]any{"labels": valueIn(object.Object, "metadata.labels"), "annotations": annotations},
		"spec":     object.Object["spec"],
	}
}

// leaves are the paths at which two values differ. A list is one leaf, and an empty list or object is the same as none.
func leaves(path []string, from, to any) (paths [][]string) {
	old, wasObject := from.(map[string]any)
	next, isObject := to.(map[string]any)
	if wasObject || isObject {
		for _, name := range sets.List(sets.KeySet(old).Union(sets.KeySet(next))) {
			paths = append(paths, leaves(append(slices.Clone(path), name), old[name], next[name])...)
		}
		return paths
	}
	if both := inJSON(from) + inJSON(to); reflect.DeepEqual(from, to) || both == "[]null" || both == "null[]" {
		return nil
	}
	return [][]string{path}
}

func inJSON(value any) string { return string(must(json.Marshal(value))) }

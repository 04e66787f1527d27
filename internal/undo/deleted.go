package undo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/timeline"
)

// whyNotCreated says why an object that was deleted is not created again, or returns "".
// Its answer also bounds what a forged tombstone can have us write.
func whyNotCreated(c client.Client, o *timeline.Object) string {
	kind := o.Kind()
	isNamespaced, err := c.IsObjectNamespaced(o.Unstructured)
	switch {
	case kind.GroupVersionKind == capi.Cluster, kind.Role == kinds.ControlPlane:
		return "undo does not create a Cluster or a control plane, since a new one would not have its etcd"
	case !kind.IsReferredTo() && kind.Role != kinds.Workers && kind.GroupVersionKind != capi.HealthCheck:
		return "undo does not create an infrastructure cluster, since its provider may have taken the network down. Apply it from Git"
	case !inClusterAPIGroup(kind):
		return "undo creates only the kinds in Cluster API's groups. Apply it from Git"
	case err != nil || !isNamespaced:
		return "the API server does not serve its kind in a namespace"
	case capi.TopologyOwned(o):
		return "its Cluster's topology makes it: undo the Cluster"
	default:
		return ""
	}
}

func inClusterAPIGroup(kind *kinds.Kind) bool {
	return strings.HasSuffix("."+kind.Group, "."+capi.Cluster.Group)
}

// bringBack plans how a name gets back the state of a deleted object: now is that object itself, a later deleted one, or
// one that was created since. The plan has no changes if that one is as good as the same. Clusters may have its secrets.
func bringBack(
	ctx context.Context, archive *timeline.Archive, now *timeline.Object, then timeline.State, options Options, clusters []graph.Key,
) (*planner, error) {
	if now.GetDeletionTimestamp() != nil {
		return nil, refuse("it is still being deleted; run the undo again when it is gone")
	}
	cannot := func(why string) error { return refuse("it was %s, and %s", then.Deleted, why) }
	obstacle := whyNotCreated(archive.Client, then.Object)
	switch {
	case obstacle != "" && now.IsGone():
		return nil, cannot(obstacle)
	case then.History == nil:
		return nil, cannot("its tombstone cannot be read")
	case now.GroupVersionKind() != then.GroupVersionKind():
		return nil, cannot("the present one is recorded in another API version")
	}
	p := newPlanner(archive, then.Object, options)
	p.To, p.Deleted, p.Creates, p.clusters = then.Revision, then.Deleted, now.IsGone(), clusters
	if !p.Creates {
		p.Object, p.Before = now.Unstructured, now.Unstructured
	}
	restored, err := p.withFieldsOf(ctx, then)
	if errors.As(err, new(Refusal)) {
		return nil, cannot(err.Error())
	} else if err != nil {
		return nil, err
	}
	if p.Creates {
		p.Restored = p.newObject(restored)
		p.After, p.Changes = p.Restored.DeepCopy(), replacements(nil, restored.Object, "spec")
		p.findings = []string{string(rules.ReplicasFightAutoscaler) + ": "} // It is the undo that sets them, and only this once.
		if graph.ValueAt[any](p.Restored, p.kind.Replicas) == int64(0) {
			p.warn("%s comes back with 0 replicas, as it was when it was deleted: scale it to get Machines", p.name)
		}
		return p, nil
	}

	if p.kind.Content.Reconciled {
		restored = p.withControllersFields(restored)
	}
	if version := p.kind.KubernetesVersion; p.kind.Role == kinds.Workers && p.keepVersion(ctx, version, capi.StringAt(restored, version)) {
		restored = with(restored, replacements(restored.Object, p.Object.Object, version)...)
	}
	difference, err := capi.Compare(p.Object, restored)
	if difference.Effect != "" {
		p.Changes = replacements(p.Object.Object, restored.Object, "spec")
		p.Changes[0].Effect = difference.Effect
		if obstacle != "" {
			return nil, cannot("the one that was created since differs")
		}
		if p.kind.IsReferredTo() && p.refusalOf(ctx, p.Changes[0]) != "" {
			return nil, cannot("the one that was created since differs, and cannot be changed. Delete it, and run the undo again")
		}
	}
	if inClusterAPIGroup(p.kind) {
		p.Changes = append(p.Changes, missingHelmMarks(p.Object, then.Unstructured)...)
	}
	p.restore()
	return p, err
}

// withFieldsOf returns the planner's object with the tracked fields of a deleted one's state, and with no seal left in its spec.
func (p *planner) withFieldsOf(ctx context.Context, then timeline.State) (*unstructured.Unstructured, error) {
	if entry, _ := p.history.Entry(then.Revision); entry.BootstrapLost {
		return nil, refuse("its bootstrap configuration of that time was not recorded")
	}
	tracked, err := then.Tracked()
	if err != nil {
		return nil, err
	}
	paths := []kinds.Path{p.kind.Content.Path}
	if p.kind.IsOwner() {
		paths = p.kind.With(kinds.Tracked | kinds.Secret)
	}
	restored := with(p.Object, replacements(p.Object.Object, tracked.Object, paths...)...)
	restored = with(restored, replacements(restored.Object, p.Object.Object, p.kind.Content.Untracked...)...)
	spec, lost := p.reveal(ctx, "spec", encode(restored.Object["spec"]))
	if lost != "" {
		return nil, refuse("%s. Use helm rollback, or apply it from Git", strings.TrimPrefix(lost, notRestored))
	}
	restored.Object["spec"] = spec
	return restored, nil
}

// newObject takes from a tombstone's object just what a manifest has, so that it has no owner and no finalizer.
func (p *planner) newObject(remains *unstructured.Unstructured) *unstructured.Unstructured {
	object := capi.New(remains.GroupVersionKind())
	object.SetNamespace(remains.GetNamespace())
	object.SetName(remains.GetName())
	object.Object["spec"] = remains.Object["spec"]
	// These name cloud resources that went with the object.
	unstructured.RemoveNestedField(object.Object, "spec", "providerID")
	unstructured.RemoveNestedField(object.Object, "spec", "providerIDList")

	withoutSealed := func(values map[string]string) map[string]string {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if key != history.Annotation && secrets.FindStandIns(values[key]) != nil {
				p.warn("%s comes back without %s, whose value was not kept: it is long, or may be a secret", p.name, key)
				delete(values, key)
			}
		}
		return values
	}
	object.SetLabels(withoutSealed(remains.GetLabels()))
	annotations := withoutSealed(remains.GetAnnotations())
	for _, key := range progressAnnotations {
		delete(annotations, key)
	}
	object.SetAnnotations(annotations)
	annotate(object, history.RevisionAnnotation, fmt.Sprint(p.From+1)) // Its numbers go on from the deleted one's.
	return object
}

// missingHelmMarks give an object that was created by hand what Helm had put on the deleted one. Helm adopts none without them.
func missingHelmMarks(live, deleted *unstructured.Unstructured) (changes []history.Change) {
	if policy.HelmRelease(deleted) == "" || policy.HelmRelease(live) != "" {
		return nil
	}
	for _, path := range policy.HelmMarks {
		changes = append(changes, history.Change{Path: path, To: valueAt(deleted.Object, path...)})
	}
	return changes
}

// PrepareDeleted plans how one object comes back as it was before it was deleted, or returns a Refusal. It writes nothing.
func PrepareDeleted(
	ctx context.Context, archive *timeline.Archive, now *timeline.Object, then timeline.State, options Options,
) (*Plan, error) {
	p, err := bringBack(ctx, archive, now, then, options, nil)
	if errors.As(err, new(Refusal)) {
		return nil, refuse("%s cannot be restored: %v", now.Short(), err)
	} else if err != nil {
		return nil, err
	}
	if name := graph.ClusterName(p.Restored); name != "" {
		cluster, err := timeline.Get(ctx, p.client, now.GetNamespace(), capi.ClusterRef(name))
		if timeline.IsGone(err) || err == nil && cluster.GetDeletionTimestamp() != nil {
			return nil, refuse("%s cannot be restored: its Cluster %s is deleted", now.Short(), name)
		}
	}
	if len(p.Changes) > 0 {
		err = p.bringBackTargets(ctx, then.Deleted.Time)
		p.finish(p.name)
	}
	if p.Creates && kinds.IsTemplate(p.kind.Kind) {
		users, _ := usersOf(ctx, p.client, p.Object) // The checks of the result name what is still missing.
		p.bringBackMissing(ctx, users.owners...)
	}
	return &p.Plan, err
}

package timeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// Archive finds objects with their histories: the live ones, and the deleted ones that have a tombstone.
type Archive struct {
	Client client.Client
	// Forbidden names the missing right, if the caller may not list tombstones. NotInstalled says that their CRD is missing.
	Forbidden    string
	NotInstalled bool

	namespace string
	live      graph.Reader
	// deleted has the object that was deleted last under each name.
	deleted map[graph.Key]*Object
	// members are the deleted owners and health checks of each Cluster.
	members map[graph.Key][]graph.Key
}

// OpenArchive reads the tombstones of a namespace, or of all for "".
func OpenArchive(ctx context.Context, c client.Client, namespace string) (*Archive, error) {
	a := &Archive{
		Client: c, namespace: namespace, live: fleet.Objects(c), deleted: map[graph.Key]*Object{}, members: map[graph.Key][]graph.Key{},
	}
	tombstones, err := tombstone.List(ctx, c, namespace)
	switch {
	case apierrors.IsForbidden(err):
		a.Forbidden = "deleted objects: " + Explain(err)
	case IsGone(err):
		a.NotInstalled = true
	case err != nil:
		return nil, fmt.Errorf("reading the deleted objects: %w", err)
	}
	var all []*Object
	for _, t := range tombstones {
		if remains := t.Deleted(); remains != nil {
			o := open(remains, history.ReadRemains)
			o.Deleted = &Deletion{Time: t.Spec.DeletedAt.UTC(), User: t.Spec.DeletedBy}
			all = append(all, o)
		}
	}
	slices.SortStableFunc(all, func(a, b *Object) int {
		return cmp.Or(a.Deleted.Time.Compare(b.Deleted.Time), a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time))
	})
	for _, o := range all {
		key := graph.KeyOf(o.Unstructured)
		o.Earlier, a.deleted[key] = a.deleted[key], o
		if name := graph.ClusterName(o.Unstructured); name != "" && key.GroupKind != graph.ClusterKind && !o.Kind().IsReferredTo() {
			cluster := graph.ClusterKey(key.Namespace, name)
			a.members[cluster] = append(a.members[cluster], key)
		}
	}
	return a, nil
}

// Open reads the history of a live object, and links it to the deleted ones of its name.
func (a *Archive) Open(ctx context.Context, live *unstructured.Unstructured) *Object {
	return a.link(fleet.InRecordedVersion(ctx, a.Client, live))
}

// link is Open for an object that is in the version of its history already.
func (a *Archive) link(live *unstructured.Unstructured) *Object {
	o := Open(live)
	o.Earlier = a.deleted[graph.KeyOf(live)]
	// A tombstone is written when the deletion begins.
	if last := o.Earlier; last != nil && last.GetUID() == live.GetUID() {
		o.Earlier = last.Earlier
		if live.GetDeletionTimestamp() != nil {
			o.Deleted = last.Deleted
		}
	}
	return o
}

// Deleted returns the object that was last deleted under a name, or nil.
func (a *Archive) Deleted(key graph.Key) *Object { return a.deleted[key] }

// Find returns the live object of a name, or else the deleted one. If there is neither, the error is one for [IsGone].
func (a *Archive) Find(ctx context.Context, key graph.Key) (*Object, error) {
	live, err := Get(ctx, a.Client, key.Namespace, key.Ref())
	if deleted := a.deleted[key]; deleted != nil && IsGone(err) {
		return deleted, nil
	} else if err != nil {
		return nil, err
	}
	return a.link(live), nil
}

// NotRecorded says in one line what no timeline shows.
func (a *Archive) NotRecorded() string {
	const always = "Not recorded: replicas, objects' own metadata, Secrets, Machines, MachinePools' bootstrap configs, and "
	if a.NotInstalled {
		return always + "deletions, since the Tombstone CRD is not installed"
	}
	return always + "deletions while capiguard was down or slow, or whose tombstones have expired"
}

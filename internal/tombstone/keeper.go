package tombstone

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	// maxHeld bounds the memory of the objects whose deletion is expected.
	maxHeld = 16 << 20
	// patience outlasts the API server's time for a DELETE, and a restart of it.
	patience = 90 * time.Second
	// firstLook is about how long the API server needs to delete what it has admitted.
	firstLook = 20 * time.Millisecond
	// writers is enough to keep up with a namespace controller, which sends one request for all objects of a kind.
	writers = 8
)

var errTooMany = errors.New("too many deletions are waiting to be recorded")

// Keeper writes tombstones, and removes those that expire. Every replica runs one.
//
// Anyone who can reach the webhook's port can send a review. So a review is only a hint: the object
// is read from the API server, and its tombstone is written once the API server shows that it was deleted.
type Keeper struct {
	client client.Client
	limits Limits
	queue  workqueue.TypedDelayingInterface[types.UID]
	// wrote wakes the sweep.
	wrote chan struct{}

	mu       sync.Mutex
	expected map[types.UID]*deletion
	held     int
}

// deletion is one that the API server may be about to make.
type deletion struct {
	// object is JSON, which takes a fraction of the memory.
	object []byte
	user   string
	at     time.Time
}

// NewKeeper takes a client that reads live.
func NewKeeper(c client.Client, limits Limits) *Keeper {
	return &Keeper{
		client: c, limits: limits, queue: workqueue.NewTypedDelayingQueue[types.UID](),
		wrote: make(chan struct{}, 1), expected: map[types.UID]*deletion{},
	}
}

// Expect takes note that a user is deleting an object. Of the object it trusts only the kind, the name and the UID.
func (k *Keeper) Expect(ctx context.Context, claimed *unstructured.Unstructured, user string) error {
	kind := claimed.GroupVersionKind()
	if convert.Knows(kind.GroupKind()) {
		kind.Version = capi.Cluster.Version
	}
	if k.limits.PerNamespace == 0 || kinds.WithHistory(kind) == nil {
		return nil
	}
	live := capi.New(kind)
	if err := k.client.Get(ctx, client.ObjectKeyFromObject(claimed), live); err != nil {
		return client.IgnoreNotFound(err)
	}
	// Whoever asks again for a deletion that is under way has not made it.
	if live.GetUID() != claimed.GetUID() || live.GetDeletionTimestamp() != nil || !isWorthKeeping(live, user) {
		return nil
	}
	live = fleet.InRecordedVersion(ctx, k.client, live)
	delete(live.Object, "status")
	encoded, _ := live.MarshalJSON() // It was decoded from JSON.
	if !k.replace(live.GetUID(), &deletion{encoded, user, time.Now()}) {
		return errTooMany
	}
	k.queue.AddAfter(live.GetUID(), firstLook)
	return nil
}

// isWorthKeeping is false for what lives on elsewhere, or is made from another object that has the history.
func isWorthKeeping(object *unstructured.Unstructured, user string) bool {
	kind := kinds.WithHistory(object.GroupVersionKind())
	isRendered := capi.TopologyOwned(object) && kind.GroupVersionKind != capi.Cluster
	return !capi.IsMoved(object) && !kind.IsPart(object.GetOwnerReferences()) &&
		(!isRendered || !kinds.IsTemplate(kind.Kind) && !capi.IsController(user))
}

// replace holds a deletion in place of any earlier one of the object, which must have been refused. It is false if there is no room.
func (k *Keeper) replace(uid types.UID, d *deletion) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	held := k.held + len(d.object)
	if earlier := k.expected[uid]; earlier != nil {
		held -= len(earlier.object)
	}
	if held <= maxHeld {
		k.expected[uid], k.held = d, held
	}
	return held <= maxHeld
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (k *Keeper) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (k *Keeper) Start(ctx context.Context) error {
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for uid, over := k.queue.Get(); !over; uid, over = k.queue.Get() {
				k.follow(ctx, uid)
				k.queue.Done(uid)
			}
		})
	}
	k.sweepUntilDone(ctx)
	k.queue.ShutDown()
	running.Wait()
	return nil
}

// follow looks at an expected deletion again, after ever longer pauses, until it is recorded or has not come.
func (k *Keeper) follow(ctx context.Context, uid types.UID) {
	k.mu.Lock()
	d := k.expected[uid]
	k.mu.Unlock()
	if d == nil {
		return
	}
	object := &unstructured.Unstructured{}
	_ = object.UnmarshalJSON(d.object) // Expect encoded it.
	isOver, err := k.record(ctx, object, d)
	if age := time.Since(d.at); !isOver && age < patience {
		k.queue.AddAfter(uid, min(age, 10*time.Second))
		return
	}
	if err != nil {
		log.Log.Error(err, "A deletion is not recorded", "kind", object.GetKind(), "namespace", object.GetNamespace(), "name", object.GetName())
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.expected[uid] == d {
		delete(k.expected, uid)
		k.held -= len(d.object)
	}
}

// record writes the tombstone if the object is gone, or only waits for its finalizers: nothing takes such a deletion back,
// and it may last longer than this process. IsOver says that to try again would not help.
func (k *Keeper) record(ctx context.Context, object *unstructured.Unstructured, d *deletion) (isOver bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	live := capi.Metadata(object.GroupVersionKind())
	err := k.client.Get(ctx, client.ObjectKeyFromObject(object), live)
	if client.IgnoreNotFound(err) != nil || live.UID == object.GetUID() && live.DeletionTimestamp == nil {
		return false, err
	}
	tombstone, err := New(object, d.user, d.at)
	if err != nil {
		return true, err
	}
	switch err := k.client.Create(ctx, tombstone); {
	case err == nil:
		select {
		case k.wrote <- struct{}{}:
		default:
		}
		return true, nil
	case apierrors.IsAlreadyExists(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return true, nil
	default:
		return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err), err
	}
}

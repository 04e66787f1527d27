package webhooks

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

const (
	// retryWindow is generous: the API server retries at once.
	retryWindow = 2 * time.Second
	// maxWait bounds the wait for a competing update, and leaves time to probe this one after all.
	maxWait = time.Second
	// storePoll is about what the API server takes to store an update that it has admitted.
	storePoll = 10 * time.Millisecond
)

// updates spares the probes that the API server's retries would cost. It admits
// an update against the stored object, and starts over if another write is stored first.
//
// So a slow check would lose to a controller's status writes until the user's
// request timed out: a retry gets the answer that its first try got. And of n
// patches at once, all but one lose each round, which makes n²/2 checks: only the
// first of a round is probed, and the others wait to see it stored. They are then
// allowed with no probe, since the API server can no longer store them.
type updates struct {
	live client.Reader
	mu   sync.Mutex
	// attempts holds an *attempt for each change. The key with no digest holds the first attempt on that generation of the object.
	attempts *cache.Expiring
}

// change is an update of one generation of an object.
type change struct {
	uid        types.UID
	generation int64
	digest     [sha256.Size]byte
}

// attempt is the judging of a change. The rest is set when done is closed.
type attempt struct {
	done    chan struct{}
	allowed bool
	answer  answer
	err     error
}

func (u *updates) judge(ctx context.Context, w write, judge judge) (answer, error) {
	if w.Old == nil || w.dryRun {
		return judge(ctx, w)
	}
	round := change{uid: w.Old.GetUID(), generation: w.Old.GetGeneration()}
	content, err := json.Marshal([]any{w.user, w.Object.Object["spec"], w.Excuse()})
	if err != nil {
		return answer{}, err
	}
	own := change{round.uid, round.generation, sha256.Sum256(content)}
	if earlier, found := u.attempts.Get(own); found {
		return earlier.(*attempt).answer, earlier.(*attempt).err
	}

	mine := &attempt{done: make(chan struct{})}
	defer close(mine.done)
	first := u.firstOf(round, mine)
	if first != mine && u.waitUntilSuperseded(ctx, first, w.Old) {
		return answer{}, nil
	}
	mine.answer, mine.err = judge(ctx, w)
	if mine.allowed = mine.answer.refusals == nil || mine.err != nil; mine.allowed {
		u.attempts.Set(own, mine, retryWindow)
		u.attempts.Set(round, mine, maxWait)
	} else if first == mine {
		u.attempts.Delete(round)
	}
	return mine.answer, mine.err
}

// firstOf returns the attempt that leads a round, which is mine if none does yet.
func (u *updates) firstOf(round change, mine *attempt) *attempt {
	u.mu.Lock()
	defer u.mu.Unlock()
	if first, found := u.attempts.Get(round); found {
		return first.(*attempt)
	}
	u.attempts.Set(round, mine, deadline)
	return mine
}

// waitUntilSuperseded waits for another attempt, and reports whether old has been replaced in storage by then.
func (u *updates) waitUntilSuperseded(ctx context.Context, other *attempt, old *unstructured.Unstructured) bool {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	select {
	case <-other.done:
	case <-ctx.Done():
		return false
	}
	return other.allowed && wait.PollUntilContextCancel(ctx, storePoll, true, func(ctx context.Context) (bool, error) {
		stored := capi.Metadata(old.GroupVersionKind())
		err := u.live.Get(ctx, client.ObjectKeyFromObject(old), stored)
		return stored.ResourceVersion != old.GetResourceVersion(), err
	}) == nil
}

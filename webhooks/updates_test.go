package webhooks

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
)

// store imitates how the API server patches: it admits the change against what
// is stored, and starts over if another write has been stored meanwhile.
type store struct {
	client.Reader
	updates *updates
	mu      sync.Mutex
	// version counts all writes, and generation those to the spec.
	version, generation int
	checks              atomic.Int32
}

func newStore() *store {
	s := &store{}
	s.updates = &updates{live: s, attempts: cache.NewExpiring()}
	return s
}

func (s *store) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	into.SetResourceVersion(strconv.Itoa(s.version))
	into.SetGeneration(int64(s.generation))
	return nil
}

// commit stores a write that was made against a version, unless that is no longer the stored one.
func (s *store) commit(version string, generations int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if version != strconv.Itoa(s.version) && version != "" {
		return false
	}
	s.version, s.generation = s.version+1, s.generation+generations
	return true
}

// patch reports whether the value was stored. A check takes some time, and refuses a negative value.
func (s *store) patch(t *testing.T, value int, checkTime time.Duration) bool {
	for range 100 {
		w := write{Write: policy.Write{Object: capi.New(capi.Cluster), Old: capi.New(capi.Cluster)}}
		w.Object.Object["spec"] = int64(value)
		assert.NoError(t, s.Get(t.Context(), client.ObjectKey{}, w.Old)) //nolint:testifylint // Only the test's own goroutine may stop it.
		a, err := s.updates.judge(t.Context(), w, func(context.Context, write) (a answer, _ error) {
			s.checks.Add(1)
			if <-time.After(checkTime); value < 0 {
				a.deny("negative", "")
			}
			return a, nil
		})
		assert.NoError(t, err) //nolint:testifylint // Only the test's own goroutine may stop it.
		if a.refusals != nil || s.commit(w.Old.GetResourceVersion(), 1) {
			return a.refusals == nil
		}
	}
	assert.Fail(t, "the patch was starved")
	return false
}

func TestPatchesThatComeAtOnceAreEachCheckedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		inParallel(25, func(i int) { assert.True(t, s.patch(t, i, 30*time.Millisecond)) })
		assert.EqualValues(t, 25, s.checks.Load())
	})
}

func TestNoFaultyPatchSlipsInAmongThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		inParallel(50, func(i int) {
			assert.Equal(t, i%2 == 0, s.patch(t, map[int]int{0: i, 1: -i}[i%2], 30*time.Millisecond), i)
		})
		assert.Equal(t, 25, s.generation)
	})
}

func TestASlowCheckDoesNotLoseToStatusWritesForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		busy, stop := context.WithCancel(t.Context())
		defer stop()
		go wait.UntilWithContext(busy, func(context.Context) { s.commit("", 0) }, 700*time.Millisecond)
		assert.True(t, s.patch(t, 1, 3*time.Second))
		assert.EqualValues(t, 1, s.checks.Load())
	})
}

func TestAnUpdateThatWasAllowedAndNeverStoredSparesNoOtherItsCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		w := write{Write: policy.Write{Object: capi.New(capi.Cluster), Old: capi.New(capi.Cluster)}}
		_, err := s.updates.judge(t.Context(), w, func(context.Context, write) (answer, error) { return answer{}, nil })
		require.NoError(t, err)
		assert.False(t, s.patch(t, -1, time.Millisecond))
	})
}

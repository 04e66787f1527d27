package memo

import (
	"context"
	"sync"
)

// answers keeps one answer for each key.
type answers[T any] struct{ slots sync.Map }

type slot[T any] struct {
	// turn is held by the caller who reads. Unlike a mutex, it can be waited for until a deadline.
	turn   chan struct{}
	answer T
	kept   bool
}

// get returns the answer that is kept for key, or else calls read. If read does
// not have its answer kept, only this caller gets it, and the next reads again.
// The error is that of ctx, if it ends during another caller's read.
func (a *answers[T]) get(ctx context.Context, key string, read func() (answer T, keep bool)) (T, error) {
	stored, _ := a.slots.LoadOrStore(key, &slot[T]{turn: make(chan struct{}, 1)})
	s := stored.(*slot[T])
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
	if !s.kept {
		s.answer, s.kept = read()
	}
	return s.answer, nil
}

// Package isolate runs a function in child processes, so that it can be stopped
// when it takes too long or too much memory. A goroutine cannot be.
//
// A child is the running executable, started again. It turns into a worker in [Pool.ServeIfChild],
// which main or TestMain calls first. Parent and child exchange lines of JSON over the child's stdin and stdout.
package isolate

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// The limits of a pool. docs/security.md states them.
const (
	maxChildren = 4
	// maxMemory is what the Go runtime of one child may hold.
	maxMemory = 128 << 20
	// maxResult bounds the JSON of a result, and with that the parent's memory.
	maxResult = 16 << 20

	// maxIdle keeps a child for the next write of a burst, since it takes about
	// as long to start one as to serve fifty calls.
	maxIdle = 30 * time.Second
)

var errNoHook = errors.New("this program cannot start a child process, because its main does not call ServeIfChild")

// Func is the work of a pool. It calls step with a name for each part of the
// work that it begins, which a [LimitError] then quotes.
type Func[In, Out any] func(in In, step func(name string)) Out

// LimitError says which step was stopped, and why.
type LimitError struct{ Step, Excess string }

func (e *LimitError) Error() string { return e.Step + " " + e.Excess }

// Pool is the child processes that run one function. It is safe for concurrent use.
type Pool[In, Out any] struct {
	// flag is the only argument of a child.
	flag    string
	work    Func[In, Out]
	maxIdle time.Duration
	// canServe says that this program calls ServeIfChild. A child of any other would run its main, and start children in turn.
	canServe atomic.Bool
	// places holds one value for each call that has a child.
	places chan struct{}

	mu sync.Mutex
	// idle is a stack, so that the children which a lighter load does not need run out their time.
	idle []idleChild
}

type idleChild struct {
	*child
	retirement *time.Timer
}

// NewPool starts no process yet. In and Out travel as JSON.
func NewPool[In, Out any](name string, work Func[In, Out]) *Pool[In, Out] {
	return &Pool[In, Out]{flag: "--capiguard-worker=" + name, work: work, maxIdle: maxIdle, places: make(chan struct{}, maxChildren)}
}

// Run calls the function in a child, and returns by the time that ctx ends. A
// child that exceeds a limit has been killed and waited for when Run returns.
func (p *Pool[In, Out]) Run(ctx context.Context, in In) (out Out, err error) {
	if !p.canServe.Load() {
		return out, errNoHook
	}
	request, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	select {
	case p.places <- struct{}{}:
		defer func() { <-p.places }()
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		c, reused := p.takeIdle()
		if !reused {
			if c, err = startChild(p.flag); err != nil {
				return out, err
			}
		}
		if out, err = call[Out](ctx, c, request); err == nil {
			p.putIdle(c)
		}
		// Something else may have killed a child while it was idle.
		if !reused || !errors.Is(err, errNoAnswer) {
			return out, err
		}
	}
	return out, ctx.Err()
}

func (p *Pool[In, Out]) takeIdle() (*child, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		last := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if last.retirement.Stop() {
			return last.child, true
		}
	}
	return nil, false
}

func (p *Pool[In, Out]) putIdle(c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, idleChild{c, time.AfterFunc(p.maxIdle, func() { _ = c.stop() })})
}

package preflight

import (
	"context"
	"sync"
)

// places caps the probes in flight. In a burst, the infrastructure machines of all
// checks go first, then their bootstrap configs, then their Machines. Most faults are in
// a template, so when time runs out it is sound owners that are left Unchecked.
type places struct {
	mu   sync.Mutex
	free int
	// queues has one for each rank, in the order of arrival.
	queues [3][]*place
}

type place struct {
	of *places
	// granted is closed when it is this one's turn.
	granted chan struct{}
	// withdrawn is guarded by the mutex of places.
	withdrawn bool
}

var rankOf = map[Role]int{Infrastructure: 0, Bootstrap: 1, Init: 1, Machine: 2}

// ask joins the queue, and does not wait.
func (p *places) ask(role Role) *place {
	asked := &place{of: p, granted: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free > 0 {
		p.free--
		close(asked.granted)
	} else {
		p.queues[rankOf[role]] = append(p.queues[rankOf[role]], asked)
	}
	return asked
}

// await reports whether the place was granted before ctx ended. If so, it must be released.
func (a *place) await(ctx context.Context) bool {
	select {
	case <-a.granted:
	case <-ctx.Done():
	}
	a.of.mu.Lock()
	defer a.of.mu.Unlock()
	select {
	case <-a.granted:
		return true
	default:
		a.withdrawn = true
		return false
	}
}

func (p *places) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for rank := range p.queues {
		for len(p.queues[rank]) > 0 {
			next := p.queues[rank][0]
			if p.queues[rank] = p.queues[rank][1:]; !next.withdrawn {
				close(next.granted)
				return
			}
		}
	}
	p.free++
}

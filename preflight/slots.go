package preflight

import (
	"context"
	"sync"
)

// probeSlots caps the probes in flight. In a burst, the infrastructure machines of all
// checks go first, then their bootstrap configs, then their Machines. Most faults are in
// a template, so when time runs out it is sound owners that are left Unchecked.
type probeSlots struct {
	mu   sync.Mutex
	free int
	// queues has one for each rank, in the order of arrival.
	queues [3][]*slot
}

type slot struct {
	of *probeSlots
	// granted is closed when it is this one's turn.
	granted chan struct{}
	// withdrawn is guarded by the mutex of probeSlots.
	withdrawn bool
}

var rankOf = map[Role]int{Infrastructure: 0, Bootstrap: 1, Init: 1, Machine: 2}

// ask joins the queue, and does not wait.
func (p *probeSlots) ask(role Role) *slot {
	asked := &slot{of: p, granted: make(chan struct{})}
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

// await reports whether the slot was granted before ctx ended. If so, it must be released.
func (a *slot) await(ctx context.Context) bool {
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

func (p *probeSlots) release() {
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

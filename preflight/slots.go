package preflight

import (
	"context"
	"slices"
	"sync"
)

// probeSlots caps the probes in flight. In a burst, the infrastructure machines of all
// checks go first, then their bootstrap configs, then their Machines. Most faults are in
// a template, so when time runs out it is sound owners that are left Unchecked.
type probeSlots struct {
	mu   sync.Mutex
	free int
	// queues has one for each rank, in the order of arrival.
	queues [3][]slot
}

// slot is closed when it is granted.
type slot chan struct{}

var rankOf = map[Role]int{Infrastructure: 0, Bootstrap: 1, Init: 1, Machine: 2}

// ask joins the queue, and does not wait.
func (p *probeSlots) ask(role Role) slot {
	asked := make(slot)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free > 0 {
		p.free--
		close(asked)
	} else {
		p.queues[rankOf[role]] = append(p.queues[rankOf[role]], asked)
	}
	return asked
}

// await reports whether a slot was granted before ctx ended. If so, it must be released.
func (p *probeSlots) await(ctx context.Context, asked slot) bool {
	select {
	case <-asked:
		return true
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for rank, queue := range p.queues {
		if i := slices.Index(queue, asked); i >= 0 {
			p.queues[rank] = slices.Delete(queue, i, i+1)
			return false
		}
	}
	return true
}

func (p *probeSlots) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for rank, queue := range p.queues {
		if len(queue) > 0 {
			close(queue[0])
			p.queues[rank] = queue[1:]
			return
		}
	}
	p.free++
}

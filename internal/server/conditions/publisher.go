package conditions

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/server/metrics"
)

// Publisher tells of a judgement in a condition, an Event and a metric. The
// last two carry the news even when the condition cannot be written.
type Publisher struct {
	client  client.Client
	events  *events
	metrics *metrics.Metrics

	mu     sync.Mutex
	judged map[subject]judgement
	// inMemory are the conditions of the objects that cannot take one, and listeners hear of each change to those.
	inMemory  map[subject]metav1.Condition
	listeners []func(graph.Key)
}

type subject struct {
	key       graph.Key
	condition string
}

type judgement struct {
	status metav1.ConditionStatus
	reason string
}

// NewPublisher returns a Publisher that writes through c.
func NewPublisher(c client.Client, m *metrics.Metrics) *Publisher {
	return &Publisher{client: c, events: newEvents(c), metrics: m, judged: map[subject]judgement{}, inMemory: map[subject]metav1.Condition{}}
}

// Publish applies a condition unless the target has it already: each write
// wakes Cluster API's controllers.
func (p *Publisher) Publish(ctx context.Context, target Target, condition metav1.Condition) error {
	var err error
	s := subject{target.key(), condition.Type}
	if stamped, changed := stamp(target, condition); target.isAtomic() {
		p.keepInMemory(s, stamped)
	} else if changed {
		err = Apply(ctx, p.client, target, condition)
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return client.IgnoreNotFound(err)
	} else if err != nil {
		p.metrics.ConditionErrors.WithLabelValues(condition.Type).Inc()
	}

	if condition.Status != "" && condition.Status != p.lastAnnounced(s, target) {
		p.events.send(ctx, target, condition)
	}
	p.remember(s, judgement{condition.Status, condition.Reason})
	return err
}

// Forget drops an object that is gone from the metric.
func (p *Publisher) Forget(key graph.Key, conditionTypes ...string) {
	for _, conditionType := range conditionTypes {
		p.remember(subject{key, conditionType}, judgement{})
	}
}

// lastAnnounced is the status in the last Event. A new leader assumes that the stored condition was announced.
func (p *Publisher) lastAnnounced(s subject, target Target) metav1.ConditionStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	before, known := p.judged[s]
	if stored := meta.FindStatusCondition(target.Conditions, s.condition); !known && stored != nil {
		return stored.Status
	}
	return before.status
}

func (p *Publisher) remember(s subject, now judgement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if before, known := p.judged[s]; known {
		p.metrics.Conditions.WithLabelValues(s.key.Kind, s.condition, string(before.status), before.reason).Dec()
		delete(p.judged, s)
	}
	if now.status == "" {
		delete(p.inMemory, s)
	} else {
		p.metrics.Conditions.WithLabelValues(s.key.Kind, s.condition, string(now.status), now.reason).Inc()
		p.judged[s] = now
	}
}

func (p *Publisher) keepInMemory(s subject, condition metav1.Condition) {
	p.mu.Lock()
	before, listeners := p.inMemory[s], p.listeners
	condition.LastTransitionTime = metav1.Time{}
	p.inMemory[s] = condition
	p.mu.Unlock()
	if before != condition {
		for _, listener := range listeners {
			listener(s.key)
		}
	}
}

// InMemory is the latest condition of an object that cannot take one, or nil. Its Cluster carries that.
func (p *Publisher) InMemory(key graph.Key, conditionType string) *metav1.Condition {
	p.mu.Lock()
	defer p.mu.Unlock()
	if condition, found := p.inMemory[subject{key, conditionType}]; found {
		return &condition
	}
	return nil
}

// OnInMemoryChange calls listener whenever what [Publisher.InMemory] returns for an object changes.
func (p *Publisher) OnInMemoryChange(listener func(graph.Key)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, listener)
}

package conditions

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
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

	mu        sync.Mutex
	judged    map[subject]judgement
	listeners []func(graph.Key)
}

type subject struct {
	key       graph.Key
	condition string
}

type judgement struct {
	status metav1.ConditionStatus
	reason string
	// inMemory is the whole condition, for an object that cannot take one.
	inMemory *metav1.Condition
}

// NewPublisher returns a Publisher that writes through c.
func NewPublisher(c client.Client, m *metrics.Metrics) *Publisher {
	return &Publisher{client: c, events: newEvents(c), metrics: m, judged: map[subject]judgement{}}
}

// Publish applies a condition unless the target has it already: each write wakes Cluster API's controllers.
func (p *Publisher) Publish(ctx context.Context, target Target, condition metav1.Condition) (err error) {
	now := judgement{status: condition.Status, reason: condition.Reason}
	if stamped, changed := stamp(target, condition); target.isAtomic() {
		stamped.LastTransitionTime, now.inMemory = metav1.Time{}, &stamped
	} else if changed {
		err = Apply(ctx, p.client, target, condition)
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return client.IgnoreNotFound(err)
	} else if err != nil {
		p.metrics.ConditionErrors.WithLabelValues(condition.Type).Inc()
	}

	before, listeners := p.replace(subject{target.key(), condition.Type}, now)
	// A new leader assumes that the stored condition was announced.
	if stored := meta.FindStatusCondition(target.Conditions, condition.Type); before.status == "" && stored != nil {
		before.status = stored.Status
	}
	if now.status != "" && now.status != before.status {
		p.events.send(ctx, target, condition)
	}
	if !ptr.Equal(before.inMemory, now.inMemory) {
		for _, listener := range listeners {
			listener(target.key())
		}
	}
	return err
}

// Forget drops an object that is gone from the metric.
func (p *Publisher) Forget(key graph.Key, conditionTypes ...string) {
	for _, conditionType := range conditionTypes {
		p.replace(subject{key, conditionType}, judgement{})
	}
}

// replace records and counts a judgement, unless it has no status. It returns the one before, and who listens.
func (p *Publisher) replace(s subject, now judgement) (judgement, []func(graph.Key)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before, known := p.judged[s]
	if known {
		p.metrics.Conditions.WithLabelValues(s.key.Kind, s.condition, string(before.status), before.reason).Dec()
		delete(p.judged, s)
	}
	if now.status != "" {
		p.metrics.Conditions.WithLabelValues(s.key.Kind, s.condition, string(now.status), now.reason).Inc()
		p.judged[s] = now
	}
	return before, p.listeners
}

// InMemory is the latest condition of an object that cannot take one, or nil. Its Cluster carries that.
func (p *Publisher) InMemory(key graph.Key, conditionType string) *metav1.Condition {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.judged[subject{key, conditionType}].inMemory.DeepCopy()
}

// OnInMemoryChange calls listener whenever what [Publisher.InMemory] returns for an object changes.
func (p *Publisher) OnInMemoryChange(listener func(graph.Key)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, listener)
}

package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	recordutil "k8s.io/client-go/tools/record/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/metrics"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	reporter = "capiguard"
	// The API server's limits for an Event are 1 KiB and 128 bytes.
	maxNote, maxInstance = 1000, 120
)

// Publisher tells of a judgement in a condition, an Event and a metric. The
// last two carry the news even when the condition cannot be written.
type Publisher struct {
	client   client.Client
	instance string
	metrics  *metrics.Metrics

	mu     sync.Mutex
	judged map[subject]judgement
}

type subject struct {
	kind, condition string
	key             client.ObjectKey
}

type judgement struct {
	status metav1.ConditionStatus
	reason string
	// told is the status in the last Event.
	told metav1.ConditionStatus
}

// NewPublisher returns a Publisher that writes through c.
func NewPublisher(c client.Client, m *metrics.Metrics) *Publisher {
	host, _ := os.Hostname() // An Event does without.
	return &Publisher{client: c, instance: text.Clip(reporter+"-"+host, maxInstance), metrics: m, judged: map[subject]judgement{}}
}

// Publish applies a condition unless the target has it already: each write
// wakes Cluster API's controllers.
func (p *Publisher) Publish(ctx context.Context, target Target, condition metav1.Condition) error {
	var err error
	if _, changed := stamp(target, condition); changed {
		err = Apply(ctx, p.client, target, condition)
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return client.IgnoreNotFound(err)
	} else if err != nil {
		p.metrics.ConditionErrors.WithLabelValues(condition.Type).Inc()
	}

	s := subject{target.Kind.Kind, condition.Type, client.ObjectKeyFromObject(target.Object)}
	now := judgement{condition.Status, condition.Reason, p.told(s, target)}
	if now.status != "" && now.status != now.told {
		if errEvent := p.announce(ctx, target, condition); errEvent == nil {
			now.told = now.status
		} else {
			err = errors.Join(err, errEvent)
		}
	}
	p.remember(s, now)
	return err
}

// Forget drops an object that is gone from the metric.
func (p *Publisher) Forget(kind schema.GroupVersionKind, key client.ObjectKey, conditionType string) {
	p.remember(subject{kind.Kind, conditionType, key}, judgement{})
}

// told takes an earlier leader to have told of the condition that it left.
func (p *Publisher) told(s subject, target Target) metav1.ConditionStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	before, known := p.judged[s]
	if left := meta.FindStatusCondition(target.Conditions, s.condition); !known && left != nil {
		return left.Status
	}
	return before.told
}

func (p *Publisher) remember(s subject, now judgement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if before, known := p.judged[s]; known {
		p.metrics.Conditions.WithLabelValues(s.kind, s.condition, string(before.status), before.reason).Dec()
		delete(p.judged, s)
	}
	if now.status != "" {
		p.metrics.Conditions.WithLabelValues(s.kind, s.condition, string(now.status), now.reason).Inc()
		p.judged[s] = now
	}
}

// announce fails only if it is worth trying again. It uses no recorder, which
// would hold on to each Event for minutes: after a change to a whole fleet,
// that is half as much memory again as the cache.
func (p *Publisher) announce(ctx context.Context, target Target, condition metav1.Condition) error {
	object, now := target.Object, metav1.NowMicro()
	event := &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: recordutil.GenerateEventName(object.GetName(), now.UnixNano())},
		EventTime:  now, ReportingController: reporter, ReportingInstance: p.instance,
		Regarding: corev1.ObjectReference{
			APIVersion: target.Kind.GroupVersion().String(), Kind: target.Kind.Kind,
			Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(),
		},
		Type: corev1.EventTypeWarning, Action: condition.Type, Reason: condition.Reason,
		Note: text.Clip(strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", condition.Type, condition.Status, condition.Message), ": "), maxNote),
	}
	if condition.Status == metav1.ConditionTrue {
		event.Type = corev1.EventTypeNormal
	}
	err := p.client.Create(ctx, event)
	switch {
	case err == nil:
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsNotFound(err), apierrors.IsTooManyRequests(err):
		// A quota, a rate limit or a namespace that is being deleted.
		log.FromContext(ctx).Error(err, "An Event was refused")
	default:
		return fmt.Errorf("writing an Event: %w", err)
	}
	return nil
}

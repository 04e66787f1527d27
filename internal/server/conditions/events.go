package conditions

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	recordutil "k8s.io/client-go/tools/record/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	reporter = "capiguard"
	// The API server's limits for an Event are 1 KiB and 128 bytes.
	maxNote, maxInstance = 1000, 120
	// maxUnsent bounds what an outage of Events can take up, at some 10 MiB.
	maxUnsent    = 1000
	eventTimeout = 30 * time.Second
)

// resend spans a minute, which outlasts a restart of the API server.
var resend = wait.Backoff{Duration: time.Second, Factor: 2, Jitter: .25, Steps: 7}

// events writes Events in the background, so that no condition waits for one.
// A recorder would hold on to each for minutes: after a change to a whole
// fleet, that is half as much memory again as the cache.
type events struct {
	client   client.Client
	instance string
	unsent   *semaphore.Weighted
}

func newEvents(c client.Client) *events {
	host, _ := os.Hostname() // An Event does without.
	return &events{c, text.Clip(reporter+"-"+host, maxInstance), semaphore.NewWeighted(maxUnsent)}
}

func (e *events) send(ctx context.Context, target Target, condition metav1.Condition) {
	if !e.unsent.TryAcquire(1) {
		log.FromContext(ctx).Error(nil, "Dropped an Event, because too many are unsent")
		return
	}
	event := e.about(target, condition)
	go func() {
		defer e.unsent.Release(1)
		if err := capi.Retry(resend, unanswered, func() error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventTimeout)
			defer cancel()
			return client.IgnoreAlreadyExists(e.client.Create(ctx, event))
		}); err != nil {
			log.FromContext(ctx).Error(err, "Could not write an Event")
		}
	}()
}

func unanswered(err error) bool { return !errors.As(err, new(apierrors.APIStatus)) }

func (e *events) about(target Target, condition metav1.Condition) *eventsv1.Event {
	object, now := target.Object, metav1.NowMicro()
	event := &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: recordutil.GenerateEventName(object.GetName(), now.UnixNano())},
		EventTime:  now, ReportingController: reporter, ReportingInstance: e.instance,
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
	return event
}

package preflight

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Options configure a [Checker]. The zero value works.
type Options struct {
	// Account is the user name that the probes are sent as.
	Account string
	// IgnoreDenialsFrom names those whose refusals prove nothing: webhooks, admission
	// policies and their bindings, Kyverno's policies and Gatekeeper's constraints.
	IgnoreDenialsFrom []string
	// Timeout bounds a whole check. Zero means 3 s.
	Timeout time.Duration
	// MaxInFlight caps the probes on their way at once. Zero means 64.
	MaxInFlight int
	// Observe, if set, is told of each finding and how long it took.
	Observe func(Finding, time.Duration)
}

// Checker dry-runs clones. It is safe for concurrent use.
type Checker struct {
	reader client.Reader
	// dryRun is the only way in which a Checker writes.
	dryRun   func(_ context.Context, _ *unstructured.Unstructured, validation string) error
	options  Options
	inFlight *probeSlots
}

// NewChecker returns a Checker that reads and probes through c.
func NewChecker(c client.Client, options Options) *Checker {
	options.Timeout = cmp.Or(options.Timeout, 3*time.Second)
	return &Checker{
		reader: c,
		dryRun: func(ctx context.Context, clone *unstructured.Unstructured, validation string) error {
			return c.Create(ctx, clone.DeepCopy(), client.DryRunAll, client.FieldValidation(validation), client.FieldOwner("capiguard-preflight"))
		},
		options:  options,
		inFlight: &probeSlots{free: cmp.Or(options.MaxInFlight, 64)},
	}
}

// Check probes all of a subject's clones at once. It always returns in time,
// and whatever goes wrong is a finding of Unchecked. When more probes are asked
// for than may be in flight, a result that is Denied can lack the other clones.
func (c *Checker) Check(ctx context.Context, s Subject) Result {
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	start := time.Now()

	clones := plan(s)
	if len(s.Roles) > 0 {
		clones = slices.DeleteFunc(clones, func(clone clone) bool { return !slices.Contains(s.Roles, clone.Role) })
	}
	answers := c.launch(ctx, s, clones)

	var result Result
	for i, answer := range answers {
		var finding Finding
		wasSent := true
		select {
		case finding, wasSent = <-answer:
		case <-ctx.Done():
			// Discovery takes no context, so a probe can outlive it.
			select {
			case finding, wasSent = <-answer:
			default:
				finding = clones[i].failed(ctx.Err())
			}
		}
		if !wasSent {
			continue
		}
		if result = append(result, finding); c.options.Observe != nil {
			c.options.Observe(finding, time.Since(start))
		}
	}
	return result
}

// launch starts on each clone as soon as it has a slot in flight. Once one is denied,
// those that still wait for a slot are given up, and their channels closed: the verdict stands.
func (c *Checker) launch(ctx context.Context, s Subject, clones []clone) []chan Finding {
	waiting, giveUp := context.WithCancel(ctx)
	context.AfterFunc(ctx, giveUp)
	answers := make([]chan Finding, len(clones))
	for i, clone := range clones {
		answers[i] = make(chan Finding, 1)
		slot := c.inFlight.ask(clone.Role)
		go func() {
			if !slot.await(waiting) {
				if ctx.Err() == nil {
					close(answers[i])
				}
				return
			}
			defer c.inFlight.release()
			finding := c.judge(ctx, s, clone)
			if answers[i] <- finding; finding.Verdict == Denied {
				giveUp()
			}
		}()
	}
	return answers
}

func (c *Checker) judge(ctx context.Context, s Subject, clone clone) (finding Finding) {
	// No caller can recover a panic in this goroutine.
	defer func() {
		if r := recover(); r != nil {
			log.FromContext(ctx).Error(fmt.Errorf("%v", r), "A probe panicked", "stack", string(debug.Stack()))
			finding = clone.unchecked(Failed, "capiguard hit a bug")
		}
	}()
	if clone.Template.Name != "" && clone.Kind == clone.Template.Kind {
		return clone.denied(NotATemplate, "did you mean the kind "+clone.Kind+clusterv1.TemplateSuffix+"?", nil)
	}

	var template *unstructured.Unstructured
	if clone.Template.Name != "" {
		var err error
		if template, err = c.template(ctx, s, clone.Template); err != nil {
			return clone.failed(err)
		}
	} else if !clone.madeFrom.Empty() {
		kind, err := capi.ContractKind(ctx, c.reader, clone.madeFrom)
		if err != nil {
			return clone.failed(err)
		}
		template = capi.New(kind)
	}
	object, err := clone.render(ctx, template)
	if err != nil {
		return clone.unchecked(Failed, err.Error())
	}
	if infrastructure := kinds.NeedsCluster[clone.Kind]; infrastructure != "" && !c.clusterExists(ctx, s) {
		return c.probeInOtherCluster(ctx, s, clone, object, infrastructure)
	}
	finding = c.probe(ctx, s, clone, object)
	if finding.Cause == BySchema && strings.Contains(finding.Detail, "unknown field") && !clone.pruned && clone.madeFrom.Empty() && capi.IsV111(ctx, c.reader) {
		clone.pruned = true
		finding = c.probe(ctx, s, clone, object)
	}
	if finding.Verdict == Denied && clone.imitated {
		return clone.unchecked(AboutStandIn, "capiguard only imitates how this control plane makes it, and that was refused: "+finding.Detail)
	}
	return finding
}

// probe sends a dry run, and a second one if a webhook denies it: controller-runtime
// turns a validator's passing error into a denial like any other.
func (c *Checker) probe(ctx context.Context, s Subject, clone clone, object *unstructured.Unstructured) Finding {
	// The last part of the time is for finding out why no answer came.
	deadline, _ := ctx.Deadline()
	probing, cancel := context.WithDeadline(ctx, deadline.Add(-c.options.Timeout/20))
	defer cancel()

	first := c.probeOnce(probing, s, clone, object)
	switch {
	case first.Cause == Timeout && clone.Role == Infrastructure && ctx.Err() == nil && !c.clusterExists(ctx, s):
		return clone.unchecked(WaitsForCluster, first.Detail+", and the provider's webhook may be waiting for the Cluster and its infrastructure, which do not exist yet")
	case first.Cause != ByWebhook && !strings.HasPrefix(first.Detail, lookUpFailed):
		return first
	}
	second := c.probeOnce(probing, s, clone, object)
	if second.Cause == Timeout && first.Cause == ByWebhook {
		return clone.unchecked(Timeout, "no time was left to confirm this denial: "+first.Detail)
	}
	return second
}

func (c *Checker) probeOnce(ctx context.Context, s Subject, clone clone, object *unstructured.Unstructured) Finding {
	validation := metav1.FieldValidationStrict
	if clone.pruned {
		validation = metav1.FieldValidationIgnore
	}
	for {
		err := c.dryRun(ctx, object, validation)
		if err == nil {
			clone.Verdict = Admitted
			return clone.Finding
		}
		if finding := c.classify(ctx, s, clone, object, err); finding.Cause != policyRemoved {
			return finding
		}
		// The API server goes on enforcing a deleted policy for up to a second.
		select {
		case <-ctx.Done():
			return clone.failed(ctx.Err())
		case <-time.After(250 * time.Millisecond):
		}
	}
}

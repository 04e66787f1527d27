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
	"k8s.io/apimachinery/pkg/labels"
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
func (c *Checker) Check(ctx context.Context, s Subject) (result Result) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	// Once one clone is denied, those that still wait for a slot in flight are given up: the verdict stands.
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()

	clones := slices.DeleteFunc(clonesOf(s), func(clone clone) bool { return len(s.Roles) > 0 && !slices.Contains(s.Roles, clone.Role) })
	answers := make([]chan Finding, len(clones))
	for i, clone := range clones {
		answers[i] = make(chan Finding, 1)
		slot := c.inFlight.ask(clone.Role)
		go func() {
			if c.inFlight.await(waiting, slot) {
				defer c.inFlight.release()
				finding := c.judge(ctx, s, clone)
				if answers[i] <- finding; finding.Verdict == Denied {
					giveUp()
				}
			} else if ctx.Err() == nil {
				answers[i] <- Finding{}
			}
		}()
	}

	for i, answer := range answers {
		// Discovery takes no context, so a probe can outlive it.
		finding, inTime := receive(ctx, answer)
		if !inTime {
			finding = clones[i].failed(ctx.Err())
		}
		if finding.Verdict == "" {
			continue // It was given up.
		}
		if result = append(result, finding); c.options.Observe != nil {
			c.options.Observe(finding, time.Since(start))
		}
	}
	return result
}

// receive waits for a value until ctx ends. One that has come counts even then.
func receive[T any](ctx context.Context, from chan T) (value T, ok bool) {
	select {
	case value = <-from:
		return value, true
	case <-ctx.Done():
		if len(from) > 0 {
			return <-from, true
		}
		return value, false
	}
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

	template, err := c.templateOf(ctx, s, clone)
	if err != nil {
		return clone.failed(err)
	}
	object, err := clone.render(template)
	if err != nil {
		return clone.unchecked(Failed, err.Error())
	}
	if kinds.NeedsCluster[clone.Kind] != "" && !c.clusterExists(ctx, s) {
		return c.probeInOtherCluster(ctx, s, clone, object)
	}
	finding = c.probe(ctx, s, clone, object)
	hasUnknownField := finding.Cause == BySchema && strings.Contains(finding.Detail, "unknown field")
	if hasUnknownField && !clone.pruned && clone.madeFrom.Empty() && capi.IsV111(ctx, c.reader) {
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
		return clone.unchecked(WaitsForCluster, first.Detail+", and the provider's webhook may be waiting for "+absentCluster)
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

// maxCandidates bounds the Clusters that are looked at for one that can stand in.
const maxCandidates = 20

// probeInOtherCluster is for a provider whose webhook needs a live Cluster, while the clone's own is not
// there yet. With no other Cluster of that provider at hand, nothing is sent.
func (c *Checker) probeInOtherCluster(ctx context.Context, s Subject, clone clone, object *unstructured.Unstructured) Finding {
	infrastructure := kinds.NeedsCluster[clone.Kind]
	candidates := capi.NewList(capi.Cluster)
	if err := c.reader.List(ctx, candidates, client.InNamespace(object.GetNamespace())); err != nil {
		return clone.failed(err)
	}
	ofProvider := slices.DeleteFunc(candidates.Items, func(cluster unstructured.Unstructured) bool {
		return capi.RefAt(&cluster, "spec.infrastructureRef").Kind != infrastructure || cluster.GetDeletionTimestamp() != nil
	})
	for _, candidate := range ofProvider[:min(len(ofProvider), maxCandidates)] {
		s.Cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: candidate.GetNamespace(), Name: candidate.GetName()}}
		if c.clusterExists(ctx, s) {
			object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{clusterv1.ClusterNameLabel: candidate.GetName()}))
			clone.madeUpTerms = append(slices.Clip(clone.madeUpTerms), "cluster-name", `"`+candidate.GetName()+`"`)
			return c.probe(ctx, s, clone, object)
		}
	}
	return clone.unchecked(WaitsForCluster, fmt.Sprintf(
		"the provider's webhook needs a Cluster with its %s, and the namespace %s has none yet", infrastructure, object.GetNamespace()))
}

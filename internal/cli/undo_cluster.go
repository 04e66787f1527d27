package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

func (s *session) undoCluster(ctx context.Context, object *timeline.Object, o undoOptions) error {
	cluster, err := timeline.Gather(ctx, s.client, object.Unstructured)
	if err != nil {
		return err
	}
	plan, err := undo.PrepareCluster(ctx, s.client, cluster, o.to.Time, o.Options)
	if err != nil {
		return err
	}
	messages := s.messages(o)
	say(messages, "Taking %s back to %s", object.Short(), o.to.understood())
	say(messages, "Replicas are not restored: what was scaled since keeps its present size.")
	review, err := s.describeCluster(ctx, messages, plan, o)
	if err != nil {
		return err
	}
	if len(plan.Unrestorable) > 0 && (!o.partial || len(plan.Steps) == 0) {
		return s.refuseHalf(ctx, object.Short(), plan.Steps, plan.Unrestorable)
	}
	s.warnOfUnrestorable(plan.Unrestorable)

	if len(plan.Steps) == 0 {
		say(messages, "%s skipped: there is nothing to restore", object.Short())
	} else if err := s.carryOut(ctx, object, plan, review, o); err != nil {
		return err
	}
	if !o.output.isData() {
		return nil
	}
	list := manifestList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []*unstructured.Unstructured{}}
	for _, step := range plan.Steps {
		list.Items = append(list.Items, step.Manifest())
	}
	return printData(s.stdout, o.output.value, list)
}

type manifestList struct {
	metav1.TypeMeta
	Items []*unstructured.Unstructured `json:"items"`
}

// describeCluster prints the plan. The review is nil if there are no steps.
func (s *session) describeCluster(ctx context.Context, w io.Writer, plan *undo.ClusterPlan, o undoOptions) (*undo.Review, error) {
	for _, step := range plan.Steps {
		if err := s.describeStep(ctx, w, step); err != nil {
			return nil, err
		}
	}
	if len(plan.CreatedSince) > 0 {
		say(w, "Created since, and left alone: %s", strings.Join(plan.CreatedSince, ", "))
	}
	if len(plan.Steps) == 0 {
		return nil, nil
	}
	review, err := s.review(ctx, w, s.prober(ctx, s.client, nil), plan.Steps, o)
	// What cannot be restored is often why the rest would not work.
	if err != nil && len(plan.Unrestorable) > 0 {
		err = fmt.Errorf("%w\nBesides, this cannot be restored:\n  %s", err, strings.Join(plan.Unrestorable, "\n  "))
	}
	return review, err
}

func (s *session) carryOut(ctx context.Context, cluster *timeline.Object, plan *undo.ClusterPlan, r *undo.Review, o undoOptions) error {
	messages, steps := s.messages(o), plan.Steps
	if o.dryRun.value != "client" {
		try := s.rehearse
		if o.isDryRun() {
			try = s.write
		}
		if err := undo.TrySteps(ctx, steps, try); err != nil {
			return err
		}
	}
	if !o.isDryRun() {
		if !s.agrees(r, o) {
			return errDeclined
		}
		left, err := undo.WriteSteps(ctx, steps, s.write, func(step *undo.Plan) { say(messages, "%s restored", capi.Short(step.Object)) })
		if err != nil {
			return unfinished(err, cluster, len(steps), left, o)
		}
		if err := undo.ReconcileTopologies(ctx, s.client, steps); err != nil {
			return err
		}
	}
	say(messages, "%s %s", cluster.Short(), o.outcome(plan.Unrestorable))
	return nil
}

// unfinished says what is left, and how to finish. An age would mean a later time by then, so the command has the instant.
func unfinished(err error, cluster *timeline.Object, all int, left []*undo.Plan, o undoOptions) error {
	var names []string
	for _, step := range left {
		names = append(names, capi.Short(step.Object))
	}
	command := fmt.Sprintf("kubectl capiguard undo -n %s %s --to-time %s", cluster.GetNamespace(), cluster.Short(), o.to)
	for _, flag := range []struct {
		name string
		set  bool
	}{{"--allow-downgrade", o.AllowDowngrade}, {"--force", o.Force}, {"--partial", o.partial}} {
		if flag.set {
			command += " " + flag.name
		}
	}
	return fmt.Errorf("%s: %w\n%d of %s restored. Still to do: %s\nTo finish: %s", names[0], err, all-len(left), text.Count(all, "object"), strings.Join(names, ", "), command)
}

var errDeclined = timeline.Refuse("nothing was written")

// agrees asks on a terminal before Machines are replaced or deleted. It is true where there is no need to ask.
func (s *session) agrees(review *undo.Review, o undoOptions) bool {
	if !review.Destroys || o.yes || o.isDryRun() || !isTerminal(s.stdin) {
		return true
	}
	fmt.Fprintf(s.stderr, "Replace %s and delete %d? [y/N] ", text.Count(review.Machines.Replace, "Machine"), review.Machines.Delete)
	answer, _ := bufio.NewReader(s.stdin).ReadString('\n') // The end of the input is a no.
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}

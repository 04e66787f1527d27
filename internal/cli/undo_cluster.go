package cli

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

func (u *undoCommand) undoCluster(ctx context.Context, object *timeline.Object) error {
	cluster, err := u.archive.Gather(ctx, object)
	if err != nil {
		return err
	}
	plan, err := undo.PrepareCluster(ctx, u.archive, cluster, u.toTime, u.Options)
	if err != nil {
		return err
	}
	u.tell("Taking %s back to %s", object.Short(), spellTime(u.toTime))
	u.tell("Replicas are not restored: what was scaled since keeps its present size.")
	u.tell("%s", u.archive.NotRecorded())
	if err := u.describeSteps(ctx, plan.Steps); err != nil {
		return err
	}
	if len(plan.CreatedSince) > 0 {
		u.tell("Created since, and left alone: %s", strings.Join(plan.CreatedSince, ", "))
	}
	for _, fields := range plan.ByProviders {
		u.tell("Written by its provider, and left alone: %s", fields)
	}
	if err := u.restoreSteps(ctx, object.Short(), plan.Steps, plan.Unrestorable); err != nil || !u.wantsData() {
		return err
	}
	return u.printManifests(plan.Steps)
}

func (u *undoCommand) printManifests(steps []*undo.Plan) error {
	list := struct {
		metav1.TypeMeta
		Items []*unstructured.Unstructured `json:"items"`
	}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, []*unstructured.Unstructured{}}
	for _, step := range steps {
		list.Items = append(list.Items, u.manifestOf(step))
	}
	return printData(u.stdout, u.output, list)
}

// restoreSteps judges some steps together, and writes all of them or none.
func (u *undoCommand) restoreSteps(ctx context.Context, name string, steps []*undo.Plan, unrestorable []string) (err error) {
	if len(steps)+len(unrestorable) == 0 {
		u.tell("%s skipped: there is nothing to restore", name)
		return nil
	}
	var review *undo.Review
	if len(steps) > 0 {
		review, err = u.review(ctx, u.prober(ctx, u.client), steps)
	}
	if err == nil {
		err = u.requireWhole(ctx, name, steps, unrestorable)
	} else if len(unrestorable) > 0 { // What cannot be restored is often why the rest would not work.
		err = fmt.Errorf("%w\nBesides, this cannot be restored:\n  %s", err, strings.Join(unrestorable, "\n  "))
	}
	switch {
	case err != nil, u.dryRun == "client":
	case u.dryRun == "server":
		err = undo.TrySteps(ctx, steps, u.write)
	default:
		err = u.writeSteps(ctx, name, steps, review)
	}
	if err != nil {
		return err
	}
	return u.finish(ctx, name, steps, unrestorable)
}

// writeSteps rehearses, asks and writes. If a write fails, its error says what is left and how to finish.
func (u *undoCommand) writeSteps(ctx context.Context, name string, steps []*undo.Plan, review *undo.Review) error {
	if err := undo.TrySteps(ctx, steps, u.rehearse); err != nil {
		return err
	}
	if !u.agrees(review) {
		return errDeclined
	}
	left, err := undo.WriteSteps(ctx, steps, u.write, func(step *undo.Plan) { u.tell("%s restored", capi.Short(step.Object)) })
	if err == nil {
		return nil
	}
	var names []string
	for _, step := range left {
		names = append(names, capi.Short(step.Object))
	}
	command := fmt.Sprintf("kubectl capiguard undo -n %s %s --to-revision=%d", u.namespace, name, steps[len(steps)-1].To)
	if !u.toTime.IsZero() { // An age would mean a later time by then, so the command has the instant.
		command = fmt.Sprintf("kubectl capiguard undo -n %s %s --to-time %s", u.namespace, name, timeline.Instant(u.toTime))
	}
	given := map[string]bool{"--allow-downgrade": u.AllowDowngrade, "--force": u.Force, "--partial": u.partial}
	for _, flag := range slices.Sorted(maps.Keys(given)) {
		if given[flag] {
			command += " " + flag
		}
	}
	return fmt.Errorf("%s: %w\n%d of %s restored. Still to do: %s\nTo finish: %s",
		names[0], err, len(steps)-len(left), text.Count(len(steps), "object"), strings.Join(names, ", "), command)
}

var errDeclined = timeline.Refuse("nothing was written")

// agrees asks on a terminal before Machines are replaced or deleted. It is true where there is no need to ask.
func (u *undoCommand) agrees(review *undo.Review) bool {
	if !review.Destroys || u.yes || u.isDryRun() || !isTerminal(u.stdin) {
		return true
	}
	fmt.Fprintf(u.stderr, "Replace %s and delete %d? [y/N] ", text.Count(review.Machines.Replace, "Machine"), review.Machines.Delete)
	answer, _ := bufio.NewReader(u.stdin).ReadString('\n') // The end of the input is a no.
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}

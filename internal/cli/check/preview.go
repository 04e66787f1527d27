package check

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
)

// preview says what changing an owner from live to next does to its Machines. Next is what written becomes once stored.
func (n *namespace) preview(ctx context.Context, o *report.Object, live, written, next *unstructured.Unstructured) {
	difference, err := compare(live, next)
	if err != nil {
		leftUnchecked(o, err, notPreviewed)
		return
	}
	o.Change = &report.Change{Effect: cmp.Or(string(difference.Effect), "None")}
	for _, change := range difference.Changes {
		o.Change.Fields = append(o.Change.Fields, change.Field())
	}
	o.Change.Fields = append(o.Change.Fields, difference.AlsoChanged...)

	replicas := capi.KindOf(live).Replicas
	from, _ := replicas.In(live.Object).(int64)
	if to, set := replicas.In(written.Object).(int64); set && to != from {
		o.Change.Scale = &report.Scale{From: from, To: to}
	}

	if difference.Effect == history.Rollout || slices.ContainsFunc(o.Change.Fields, dependsOnMachines) {
		if count, err := n.outOfDate(ctx, live, next, difference.Effect); err != nil {
			leftUnchecked(o, err, "its Machines were not counted")
		} else if count > 0 || difference.Effect == history.Rollout {
			o.Change.Effect, o.Change.Machines = string(history.Rollout), &count
		}
	}
}

const notPreviewed = "the change was not previewed"

func leftUnchecked(o *report.Object, err error, consequence string) {
	finding := uncheckedBy(err, consequence)
	finding.Location = o.Location
	o.Findings = append(o.Findings, finding)
}

func compare(live, next *unstructured.Unstructured) (history.Difference, error) {
	before, errBefore := live.MarshalJSON()
	after, errAfter := next.MarshalJSON()
	difference, err := history.Compare(before, after)
	return difference, errors.Join(errBefore, errAfter, err)
}

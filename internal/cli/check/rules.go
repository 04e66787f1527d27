package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/preflight"
)

// reviewChange runs the consistency rules on all that the input writes and deletes.
func (w *world) reviewChange(ctx context.Context, rows []*row) []*row {
	change := consistency.Change{Live: w.live}
	for _, r := range rows {
		if r.after != nil {
			change.Applied = append(change.Applied, r.after)
		} else if r.Change.Deletes() {
			change.Deleted = append(change.Deleted, r.key)
		}
		if r.after != nil && r.Change.Deletes() {
			change.Recreated = append(change.Recreated, r.key)
		}
	}
	for _, n := range w.sorted() {
		for _, in := range n.input {
			if !n.judges(in) {
				change.Applied = append(change.Applied, in.Unstructured)
			}
		}
		for _, in := range n.deleted {
			if !isForClusterAPI(in) {
				change.Deleted = append(change.Deleted, consistency.KeyOf(in.Unstructured))
			}
		}
	}
	rows = w.addFindings(rows, consistency.Review(ctx, change))
	for _, r := range rows {
		w.namespace(r.Namespace).noteExcuseOfRunaway(ctx, r)
	}
	return rows
}

// addFindings puts each finding on the row of its object, and adds a row for a live object that has none.
func (w *world) addFindings(rows []*row, reports ...consistency.Report) []*row {
	byKey := map[consistency.Key]*row{}
	for _, r := range rows {
		byKey[r.key] = cmp.Or(byKey[r.key], r)
	}
	for _, found := range reports {
		for _, f := range found.Findings {
			if slices.Contains(w.Ignore, string(f.Reason)) {
				continue
			}
			if w.Replace && f.Reason == consistency.Downgrade {
				f.Severity = consistency.Warning // An undo lowers a version only if it was told to.
			}
			if byKey[f.Object] == nil {
				byKey[f.Object] = rowAt(f.Object)
				byKey[f.Object].Cluster = f.Cluster
				rows = append(rows, byKey[f.Object])
			}
			byKey[f.Object].addRule(f)
		}
		for _, f := range found.Silenced {
			w.skip(report.SkippedSilenced, fmt.Sprintf("%s on %s %s/%s", f.Reason, f.Object.Kind, f.Object.Namespace, f.Object.Name))
		}
		for _, skipped := range found.Skipped {
			if slices.Contains(w.Ignore, string(skipped.Reason)) {
				continue
			}
			finding := uncheckedBy(skipped.Err, "the rule "+string(skipped.Reason))
			if apierrors.IsForbidden(skipped.Err) {
				w.skip(report.SkippedRight, finding.Message)
			} else {
				w.note(uncheckedBy(skipped.Err, "the rule "+string(skipped.Reason)+" was not applied"))
			}
		}
	}
	return rows
}

func (r *row) addRule(f consistency.Finding) {
	finding := report.Finding{Severity: report.Warning, Reason: string(f.Reason), Message: f.Message, Location: r.Location}
	if f.Severity == consistency.Error {
		finding.Severity = report.Error
	}
	switch {
	case r.rendered != nil:
		// The name of a new one is random.
		finding.Message = strings.ReplaceAll(f.Message, r.key.String(), "its "+r.key.Kind)
		if r.entry != "" {
			named := preflight.Finding{Fields: []string{string(f.Field)}}
			finding.Location = cmp.Or(locateDenied([]cloneSource{{r.source, r.entry, "spec"}}, named), r.source.locate(r.entry.Names()...))
		}
	case r.source != nil && f.Field != "":
		finding.Location = r.source.locateDotted(string(f.Field))
	}
	// A reference or a version that is still a variable is the cause, and not a fault of the cluster.
	if variables := unsubstituted(r.source, f.Message, nil); variables != nil && finding.Severity == report.Error {
		r.add(variables...)
	} else {
		r.add(finding)
	}
}

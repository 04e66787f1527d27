package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// reviewChange runs the consistency rules on all that the input writes and deletes.
func (w *world) reviewChange(ctx context.Context, rows []*row) []*row {
	change := rules.Change{Live: withHoles{w.live, w.encrypted}}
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
				change.Deleted = append(change.Deleted, graph.KeyOf(in.Unstructured))
			}
		}
	}
	rows = w.addFindings(rows, rules.Review(ctx, change))
	for _, r := range rows {
		w.namespace(r.Namespace).noteExcuseOfRunaway(ctx, r)
	}
	return rows
}

// withHoles is a graph in which an encrypted object that is not live yet is unknown, and not absent.
type withHoles struct {
	graph.Reader
	encrypted sets.Set[graph.Key]
}

func (g withHoles) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	object, err := g.Reader.Get(ctx, key)
	if object == nil && g.encrypted.Has(key) {
		return nil, errors.New(key.String() + " is encrypted")
	}
	return object, err
}

// addFindings puts each finding on the row of its object, and adds a row for a live object that has none.
func (w *world) addFindings(rows []*row, reports ...rules.Report) []*row {
	byKey := map[graph.Key]*row{}
	for _, r := range rows {
		byKey[r.key] = cmp.Or(byKey[r.key], r)
	}
	for _, found := range reports {
		for _, f := range found.Findings {
			if slices.Contains(w.Ignore, string(f.Reason)) {
				continue
			}
			if w.Replace && f.Reason == rules.Downgrade {
				f.Severity = finding.Warning // An undo lowers a version only if it was told to.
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
			found := uncheckedBy(skipped.Err, "the rule "+string(skipped.Reason))
			if apierrors.IsForbidden(skipped.Err) {
				w.skip(report.SkippedRight, found.Message)
			} else {
				w.note(uncheckedBy(skipped.Err, "the rule "+string(skipped.Reason)+" was not applied"))
			}
		}
	}
	return rows
}

func (r *row) addRule(f finding.Finding) {
	found := f
	found.Location = r.Location
	switch {
	case r.rendered != nil:
		// The name of a new one is random.
		found.Message = strings.ReplaceAll(f.Message, r.key.String(), "its "+r.key.Kind)
		if r.entry != "" {
			named := preflight.Finding{Fields: []string{string(f.Field)}}
			found.Location = cmp.Or(locateDenied([]cloneSource{{r.source, r.entry, "spec"}}, named), r.source.locate(r.entry.Names()...))
		}
	case r.source != nil && f.Field != "":
		found.Location = r.source.locateDotted(string(f.Field))
	}
	// A reference or a version that is still a variable is the cause, and not a fault of the cluster.
	if variables := unsubstituted(r.source, f.Message, nil); variables != nil && found.Severity == finding.Error {
		r.add(variables...)
	} else {
		r.add(found)
	}
}

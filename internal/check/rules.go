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

// applyRules runs the consistency rules on all that the input writes and deletes.
func (c *checker) applyRules(ctx context.Context, rows []*row) []*row {
	change := rules.Change{Live: withHoles{c.live, c.encrypted}, Manifests: map[graph.Key]*unstructured.Unstructured{}}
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
	for _, in := range c.input {
		if !in.isJudged() {
			change.Applied = append(change.Applied, in.Unstructured)
		} else if !c.Replace && in.skippedBecause == "" { // The input of an undo is made from stored objects.
			change.Manifests[in.key] = in.Unstructured
		}
	}
	for key, in := range c.deleted {
		if !in.isJudged() {
			change.Deleted = append(change.Deleted, key)
		}
	}
	rows = c.addFindings(rows, rules.Review(ctx, change))
	var owners []*unstructured.Unstructured
	for _, r := range rows {
		if r.after != nil && graph.OwnerKind(r.after) != nil {
			owners = append(owners, r.after)
		}
		for i, f := range r.Findings {
			if rules.Refuses(f) && r.isOfInput() {
				r.excuse(i, cmp.Or(f.Excuse, c.excuseOfWrite(ctx, r.source, c.namespaces[r.Namespace].nearby)))
			}
		}
	}
	return c.judgeUpgrades(ctx, graph.NewOverlay(change.Live, change.Applied, change.Deleted), owners, rows)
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
func (c *checker) addFindings(rows []*row, reports ...rules.Report) []*row {
	byKey := map[graph.Key]*row{}
	for _, r := range slices.Backward(rows) {
		byKey[r.key] = r
	}
	for _, found := range reports {
		for _, f := range found.Findings {
			if slices.Contains(c.Ignore, string(f.Reason)) {
				continue
			}
			if c.Replace && f.Reason == rules.Downgrade {
				f.Severity = finding.Warning // An undo lowers a version only if it was told to.
			}
			if byKey[f.Object] == nil {
				byKey[f.Object] = newRow(f.Object, nil)
				byKey[f.Object].Cluster = f.Cluster
				rows = append(rows, byKey[f.Object])
			}
			byKey[f.Object].addRule(f, c.input[f.FieldOf])
		}
		for _, f := range found.Silenced {
			c.skip(report.SkippedSilenced, fmt.Sprintf("%s on %s %s/%s", f.Reason, f.Object.Kind, f.Object.Namespace, f.Object.Name))
		}
		for _, skipped := range found.NotCovered {
			if !slices.Contains(c.Ignore, string(skipped.Reason)) {
				c.skip(report.SkippedStartup, skipped.Err.Error())
			}
		}
		for _, skipped := range found.Skipped {
			switch rule := string(skipped.Reason); {
			case slices.Contains(c.Ignore, rule):
			case apierrors.IsForbidden(skipped.Err):
				c.skipForRight(skipped.Err, "the rule "+rule)
			default:
				c.note(uncheckedBy(nil, skipped.Err, "the rule "+rule+" was not applied"))
			}
		}
	}
	return rows
}

// addRule takes the manifest of f.FieldOf, or nil.
func (r *row) addRule(f finding.Finding, holder *inputObject) {
	// A reference or a version that is still a variable is the cause, and not a fault of the cluster.
	if variables := unsubstituted(r.source, f.Message); variables != nil && f.Severity == finding.Error {
		r.add(variables...)
		return
	}
	f.Location = r.Location
	switch {
	case r.isRendered:
		f.Message = strings.ReplaceAll(f.Message, r.key.String(), "its "+r.key.Kind) // The name of a new one is random.
	case f.FieldOf.Name == "":
		f.Location = r.source.locateField(f.Field)
	default:
		f.Location = cmp.Or(holder.locateField(f.Field), r.source.locateRef(f.FieldOf.Ref()), r.Location)
	}
	if entry := r.entry.Names(); r.entry != "" {
		named := preflight.Finding{Fields: []string{string(f.Field)}}
		f.Location = cmp.Or(r.locateInEntry(named), r.source.locateBelow(len(entry)-1, entry), r.Location)
	}
	r.add(f)
}

package check

import (
	"cmp"
	"slices"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// row is what a run has found on one object. Rows with the same title become one object of the report.
type row struct {
	report.Object
	// key is the object's own. For one that a topology renders, the title is that of its Cluster.
	key graph.Key
	// versions are zero unless the input writes the object, or has a topology write it.
	versions
	// source is where in the input findings point, or nil.
	source *inputObject
	// isRendered is set if a topology makes the object, and entry is then its place in source, if it has one.
	isRendered bool
	entry      kinds.Path
	// minor rows are left out of the report unless they have a finding.
	minor bool
}

func newRow(key graph.Key, source *inputObject) *row {
	r := &row{key: key, source: source}
	r.Object = report.Object{Kind: key.Kind, Namespace: key.Namespace, Name: key.Name, Location: source.locate()}
	r.Verdict = string(preflight.Admitted)
	if key.GroupKind == graph.ClusterKind {
		r.Cluster = key.Name
	}
	return r
}

// isOfInput reports whether the row is that of an object of the input itself, and not of something that the object bears on.
func (r *row) isOfInput() bool { return r.after != nil && !r.isRendered }

// clusterKey is that of the object's Cluster. An object that names none counts as a cluster of its own.
func (r *row) clusterKey() graph.Key {
	name := r.Cluster
	if name == "" && r.after != nil {
		name = graph.ClusterName(r.after)
	}
	return graph.ClusterKey(r.Namespace, cmp.Or(name, r.Name))
}

// add appends findings that the row does not have yet, and lets them worsen its verdict.
func (r *row) add(findings ...finding.Finding) {
	for _, f := range findings {
		if !slices.ContainsFunc(r.Findings, func(known finding.Finding) bool { return known.Message == f.Message }) {
			r.Findings = append(r.Findings, f)
		}
		if f.Severity == finding.Error {
			r.worsen(preflight.Denied)
		} else if f.Severity != finding.Warning {
			r.worsen(preflight.Unchecked)
		}
	}
}

func (r *row) worsen(verdict preflight.Verdict) {
	if verdict == preflight.Denied || r.Verdict == string(preflight.Admitted) {
		r.Verdict = string(verdict)
	}
}

// objectsOf joins rows, in an order that does not depend on that of the input.
// If all of them are minor, they are all that was checked, and so are listed.
func objectsOf(rows []*row) []report.Object {
	shown := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return r.minor && len(r.Findings) == 0 })
	if len(shown) == 0 {
		shown = slices.Clone(rows)
	}
	slices.SortStableFunc(shown, func(a, b *row) int {
		return slices.Compare([]string{a.Namespace, a.Kind, a.Name, a.Part}, []string{b.Namespace, b.Kind, b.Name, b.Part})
	})
	objects := []report.Object{}
	for _, r := range shown {
		last := len(objects) - 1
		if last < 0 || objects[last].Title() != r.Title() {
			objects = append(objects, r.Object)
			continue
		}
		joined := row{Object: objects[last]}
		joined.add(r.Findings...)
		joined.worsen(preflight.Verdict(r.Verdict))
		joined.Change = cmp.Or(joined.Change, r.Change)
		objects[last] = joined.Object
	}
	return objects
}

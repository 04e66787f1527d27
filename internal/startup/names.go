package startup

import (
	"iter"
	"slices"

	"github.com/agnivade/levenshtein"

	"github.com/capiguard/capiguard/internal/text"
)

// namesIn lists the names of one sort that a table has, such as the flags of a program.
type namesIn func(*table) iter.Seq[string]

func (names namesIn) has(t *table, name string) bool {
	for known := range names(t) {
		if known == name {
			return true
		}
	}
	return false
}

// unknown describes a name that the version lacks: it says when the name went or comes, or gives the nearest.
func (j *judge) unknown(sort, name string, names namesIn) Problem {
	p := Problem{Setting: "the " + sort + " " + text.Clip(name, 80), Fault: "does not exist", Cure: "Remove it"}
	all := tables()
	own := slices.Index(all, j.table)
	for i := own - 1; i >= 0; i-- {
		if names.has(all[i], name) {
			p.Fault = "was removed in " + all[i+1].minor()
			return p
		}
	}
	// Patch releases add names, which are mostly gates that a later minor version has too.
	if j.release.Patch() > j.table.release.Patch() {
		p.Doubt = "capiguard's table is of " + j.table.Version + ", and a later patch release may have added it"
	}
	if i := slices.IndexFunc(all[own:], func(t *table) bool { return names.has(t, name) }); i >= 0 {
		p.Fault, p.Cure = "comes only in "+all[own+i].minor(), "Remove it until the version is raised"
	} else if nearest := text.Nearest(name, names(j.table)); isNear(name, nearest) {
		p.Cure = "Remove it, or correct it: the nearest name is " + nearest
	}
	return p
}

// isNear is strict, since many flags share a first word and have nothing else in common.
func isNear(name, other string) bool {
	return other != "" && levenshtein.ComputeDistance(name, other) <= max(2, len(name)/4)
}

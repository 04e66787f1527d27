package text

import (
	"iter"

	"github.com/agnivade/levenshtein"
)

// Nearest is the candidate that a misspelt name most likely meant, or "".
func Nearest(name string, candidates iter.Seq[string]) (best string) {
	fewest := len(name)/2 + 1 // More than half of a name changed is another name.
	for candidate := range candidates {
		if edits := levenshtein.ComputeDistance(name, candidate); edits < fewest || edits == fewest && candidate < best {
			best, fewest = candidate, edits
		}
	}
	return best
}

package manifest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxSize is the limit on all input together.
	MaxSize = 64 << 20
	// maxDepth is several times that of the deepest CRD schemas.
	maxDepth = 200
	// maxAliased is how much all aliases together may add to the input.
	maxAliased = 16 << 20
	// nodeSize is roughly what a value costs in memory beyond its text.
	nodeSize = 16
)

var (
	errTooLarge   = fmt.Errorf("the input is larger than the limit of %d MiB", MaxSize>>20)
	errTooDeep    = fmt.Errorf("it is nested deeper than the limit of %d levels", maxDepth)
	errTooAliased = fmt.Errorf("its aliases expand past the limit of %d MiB", maxAliased>>20)

	// anchor spares most documents a second parse.
	anchor = regexp.MustCompile(`&[\w-]`)
)

func deeperThan(value any, levels int) bool {
	members, _ := value.(map[string]any)
	items, _ := value.([]any)
	isTooDeep := func(child any) bool { return levels == 0 || deeperThan(child, levels-1) }
	return slices.ContainsFunc(items, isTooDeep) || slices.ContainsFunc(slices.Collect(maps.Values(members)), isTooDeep)
}

// limitAliases measures what a chunk's aliases add, without expanding them. The
// decoder's own limit counts values, and lets one long text be repeated at will.
func (r *reader) limitAliases(c *chunk) error {
	if !anchor.Match(c.text) {
		return nil
	}
	root, err := c.tree()
	if err != nil {
		return nil //nolint:nilerr // It may be JSON that is no YAML. If it is broken, the decoder says so.
	}
	sizes := map[*yaml.Node]int{}
	var measure func(*yaml.Node) int
	measure = func(node *yaml.Node) int {
		if node.Kind == yaml.AliasNode {
			r.aliased = min(r.aliased+sizes[node.Alias], maxAliased+1)
			return sizes[node.Alias]
		}
		size := nodeSize + len(node.Value)
		for _, child := range node.Content {
			size = min(size+measure(child), maxAliased+1)
		}
		if node.Anchor != "" {
			sizes[node] = size
		}
		return size
	}
	before := r.aliased
	measure(root)
	if r.aliased > maxAliased {
		r.aliased = before
		return errTooAliased
	}
	return nil
}

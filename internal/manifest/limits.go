package manifest

import (
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxDepth is several times that of the deepest CRD schemas.
	MaxDepth = 200
	// MaxAliased is how much all aliases together may add to the input.
	MaxAliased = 16 << 20
	// nodeSize is roughly what a value costs in memory beyond its text.
	nodeSize = 16
)

var (
	errTooDeep    = fmt.Errorf("it is nested deeper than the limit of %d levels", MaxDepth)
	errTooAliased = fmt.Errorf("its aliases expand past the limit of %d MiB", MaxAliased>>20)

	// anchor spares most documents a second parse.
	anchor = regexp.MustCompile(`&[\w-]`)
)

func deeperThan(value any, levels int) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			if levels == 0 || deeperThan(member, levels-1) {
				return true
			}
		}
	case []any:
		for _, item := range value {
			if levels == 0 || deeperThan(item, levels-1) {
				return true
			}
		}
	}
	return false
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
			r.aliased = min(r.aliased+sizes[node.Alias], MaxAliased+1)
			return sizes[node.Alias]
		}
		size := nodeSize + len(node.Value)
		for _, child := range node.Content {
			size = min(size+measure(child), MaxAliased+1)
		}
		if node.Anchor != "" {
			sizes[node] = size
		}
		return size
	}
	before := r.aliased
	if measure(root); r.aliased > MaxAliased {
		r.aliased = before
		return errTooAliased
	}
	return nil
}

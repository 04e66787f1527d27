package text

import (
	"fmt"
	"strings"
)

// Few names the first items of a list, and counts the rest: "a, b and 3 more".
func Few(items []string, limit int) string {
	if len(items) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
	}
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

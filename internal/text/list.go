package text

import (
	"fmt"
	"strings"
	"unicode"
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

// HoldsTerm reports whether term stands in s, and not just as a part of a longer name.
func HoldsTerm(s, term string) bool {
	continuesName := func(i int) bool {
		return i >= 0 && i < len(s) && (s[i] == '-' || s[i] == '_' || unicode.IsLetter(rune(s[i])) || unicode.IsDigit(rune(s[i])))
	}
	for from := 0; term != ""; from++ {
		i := strings.Index(s[from:], term)
		if i < 0 {
			break
		}
		if from += i; !continuesName(from-1) && !continuesName(from+len(term)) {
			return true
		}
	}
	return false
}

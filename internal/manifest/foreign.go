package manifest

import (
	"bytes"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const chartFile = "Chart.yaml"

var (
	// halfTyped are the files of Helm and Kustomize that may have an apiVersion or a kind without the other.
	halfTyped = []string{chartFile, "values.yaml", "kustomization.yaml", "kustomization.yml"}
	// typeKey also matches a NUL, since UTF-16 with no byte order mark would hide the keys.
	typeKey = regexp.MustCompile(`apiVersion|\bkind\b|\x00`)
)

// isHelmTemplate reports whether a file is a manifest only once Helm has rendered it.
func (f *file) isHelmTemplate() bool {
	return f.inChartTemplates && bytes.Contains(f.text, []byte("{{"))
}

// isForeign reports whether a file that gave problems and no object is some other tool's, and not a faulty manifest.
func (f *file) isForeign(parts []parsedChunk) bool {
	if !f.inFolder {
		return false
	}
	if strings.EqualFold(filepath.Ext(f.name), ".json") && !typeKey.Match(f.text) {
		return true // It need not parse: many tools allow comments in their JSON.
	}
	mayBeHalfTyped := slices.Contains(halfTyped, filepath.Base(f.name))
	return !slices.ContainsFunc(parts, func(part parsedChunk) bool {
		return part.problem != nil || !mayBeHalfTyped && hasTypeKey(part.value)
	})
}

// hasTypeKey reports whether a value, or an item of it, has an apiVersion or a kind.
func hasTypeKey(value any) bool {
	if items, isList := value.([]any); isList {
		return slices.ContainsFunc(items, hasTypeKey)
	}
	fields, _ := value.(map[string]any)
	_, hasVersion := fields["apiVersion"]
	_, hasKind := fields["kind"]
	return hasVersion || hasKind
}

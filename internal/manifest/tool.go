package manifest

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
)

// Tool is what turns a file or an object into manifests.
type Tool int

// The tools.
const (
	UnknownTool Tool = iota
	// NoTool is for a file that holds manifests as it is.
	NoTool
	Helm
	Kustomize
	Flux
	ArgoCD
)

var (
	helmFile = regexp.MustCompile(`(^|/)(Chart\.(yaml|lock)|[^/]*values[^/]*\.ya?ml|helmfile[^/]*|values/[^/]+\.ya?ml)$`)
	// prose matches the names of files that people read, and of the settings of tools that look after a repository.
	prose = regexp.MustCompile(`(?i)\.(md|markdown|rst|adoc|pdf|png|jpe?g|gif|svg|drawio)$|^renovate\.json5?$|` +
		`^(readme|licen[sc]e|notice|notes|changelog|authors|maintainers|(code)?owners(_aliases)?)(\.txt)?$`)
	// hiddenSource matches the names of the hidden files that renderers read.
	hiddenSource = regexp.MustCompile(`^\.(env($|\.)|argocd-source|sourceignore$)`)
	// sourceName matches the names of the files that manifests are commonly made from.
	sourceName = regexp.MustCompile(`(?i)\.(ya?ml|json|jsonnet|libsonnet|cue|tpl|tmpl|gotmpl|j2|env|tf|tftpl|tfvars|k|pkl)$|^Kustomization$`)
)

// ToolOf tells by a file's name which tool reads it.
func ToolOf(path string) Tool {
	switch {
	case slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)):
		return Kustomize
	case helmFile.MatchString(filepath.ToSlash(path)):
		return Helm
	default:
		return UnknownTool
	}
}

// isHidden reports whether a relative path has a hidden file or folder. Other tools keep their settings there, as in .github.
func isHidden(relative string) bool {
	names := strings.Split(filepath.ToSlash(relative), "/")
	if hiddenSource.MatchString(names[len(names)-1]) {
		names = names[:len(names)-1]
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, ".") && name != ".." })
}

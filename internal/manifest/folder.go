package manifest

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// loadFolder loads the files that may be manifests, in order of name. As in
// kubectl, a link to a file is followed, and a link to a folder is not.
func (r *reader) loadFolder(folder string, inChartTemplates bool) error {
	names, err := r.files.List(folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasPrefix(name, ".") {
			continue // Other tools' settings, such as .github and .gitlab-ci.yml.
		}
		path := filepath.Join(folder, name)
		switch mode, err := r.files.Type(path); {
		case mode.IsDir() && r.Recursive && !r.files.IsLink(path):
			if err := r.loadFolder(path, inChartTemplates || name == "templates" && slices.Contains(names, chartFile)); err != nil {
				return err
			}
		case mode.IsDir(), !hasManifestExtension(name):
		case r.excludes(path):
			r.Excluded = append(r.Excluded, path)
		case err != nil:
			return err
		case !mode.IsRegular():
			r.Skipped = append(r.Skipped, path) // To open a FIFO is to wait for a writer.
		default:
			f, _, err := r.loadFile(path)
			if err != nil {
				return err
			}
			f.inFolder, f.inChartTemplates = true, inChartTemplates
			r.loaded = append(r.loaded, f)
		}
	}
	return nil
}

func hasManifestExtension(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

const chartFile = "Chart.yaml"

var (
	// halfTyped are the files of Helm and Kustomize that may have an apiVersion or a kind without the other.
	halfTyped = []string{chartFile, "values.yaml", "kustomization.yaml", "kustomization.yml"}
	// typeKey also matches a NUL, since UTF-16 with no byte order mark would hide the keys.
	typeKey = regexp.MustCompile(`apiVersion|\bkind\b|\x00`)
)

// isForeign reports whether a file that gave problems and no object is some other tool's, and not a faulty manifest.
func (f *file) isForeign(parts []*chunk) bool {
	if strings.EqualFold(filepath.Ext(f.name), ".json") && !typeKey.Match(f.text) {
		return true // It need not parse: many tools allow comments in their JSON.
	}
	mayBeHalfTyped := slices.Contains(halfTyped, filepath.Base(f.name))
	return !slices.ContainsFunc(parts, func(part *chunk) bool {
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

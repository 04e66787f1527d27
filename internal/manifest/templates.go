package manifest

import (
	"path/filepath"
	"strings"

	"github.com/capiguard/capiguard/internal/manifest/git"
)

// trackedTemplates has the path of each chart's template that Git tracks, under every end of that path, since
// Helm starts at the chart's name. An end that several share has "".
func trackedTemplates() map[string]string {
	paths := map[string]string{}
	root, names := git.Tracked()
	for _, name := range names {
		end := filepath.Base(root) + "/" + name
		for ; strings.Contains(end, "/templates/"); _, end, _ = strings.Cut(end, "/") {
			if _, isShared := paths[end]; isShared {
				paths[end] = ""
			} else {
				paths[end] = fromWorkingDirectory(filepath.Join(root, name))
			}
		}
	}
	return paths
}

package manifest

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
)

// Unrendered is a changed file whose change the input's objects do not show.
type Unrendered struct {
	// Location is its first line: in the base, if the change deletes it.
	finding.Location
	Tool Tool
	// Outside says that it is not among the files and folders that were given.
	Outside bool
	// Kustomization is the folder of the kustomization that was not built, if Tool is Kustomize.
	Kustomization string
	// Before and Now are its objects, as they are written on each side of the change.
	Before, Now []*Document
}

// PathInRepository is the path of a file from the top of the repository, with slashes.
func (in *Input) PathInRepository(file string) string {
	here, _ := disk{}.RealPath(".") // Git has just run there.
	if !filepath.IsAbs(file) {
		file = filepath.Join(here, file)
	}
	relative, _ := pathFrom(in.root, file)
	return filepath.ToSlash(relative)
}

// comparison is the two readings of the sources. All its paths are real ones.
type comparison struct {
	before, now *reader
	// folders were given with -f.
	folders []string
	// decoded files gave objects, built ones were read by a kustomization, and skipped ones were no manifests on one side or both.
	decoded, built, skipped sets.Set[string]
	unbuilt                 []unbuilt
	// clusterCharts says of a chart's folder whether its templates have objects of Cluster API.
	clusterCharts map[string]bool
}

func newComparison(before, now *reader) *comparison {
	c := &comparison{
		before: before, now: now, clusterCharts: map[string]bool{},
		decoded: sets.New[string](), built: sets.New(before.built...).Insert(now.built...), skipped: sets.New[string](),
	}
	for _, side := range []*reader{before, now} {
		for _, name := range side.Skipped {
			c.skipped.Insert(side.realPath(name))
		}
		for _, d := range side.Documents {
			// The settings of some tools, and Kustomize's transformers, only look like objects.
			if !d.chunk.file.built && (d.Object.GetName() == "" || d.Object.GetAPIVersion() == "builtin") {
				c.skipped.Insert(side.realPath(d.chunk.file.name))
			}
		}
		for _, name := range side.Paths {
			if side.isDir(name) {
				c.folders = append(c.folders, side.realPath(name))
			}
		}
		for _, f := range side.loaded {
			if path := side.realPath(f.name); ToolOf(path) != Kustomize {
				c.decoded.Insert(path)
			} else if !c.built.Has(path) {
				c.unbuilt = append(c.unbuilt, parseUnbuilt(path, f.text))
			}
		}
	}
	// What was broken in the base and is gone now was never understood. If it is still there, the change is its repair.
	for _, problem := range before.Problems {
		if now.lacks(problem.File) {
			c.skipped.Insert(before.realPath(problem.File))
		}
	}
	return c
}

// addUnrendered puts each file that may have changed among in.Unrendered, in.Outside or in.Excluded, or none of them.
func (c *comparison) addUnrendered(in *Input, isTracked map[string]bool) {
	for _, path := range slices.Sorted(maps.Keys(isTracked)) {
		switch found, ok := c.unrendered(path, isTracked[path]); {
		case c.now.excludes(found.File):
			if ok && !slices.Contains(in.Excluded, found.File) {
				in.Excluded = append(in.Excluded, found.File)
			}
		case ok:
			in.Unrendered = append(in.Unrendered, found)
		case found.Outside && !isHidden(in.PathInRepository(found.File)):
			in.Outside = append(in.Outside, found)
		}
	}
}

// unrendered is not ok for a file that shows no tie to clusters. It still describes such a file if that is outside the sources.
func (c *comparison) unrendered(path string, isTracked bool) (_ Unrendered, ok bool) {
	name := filepath.Base(path)
	inside, isSource := c.isInside(path), sourceName.MatchString(name)
	// A CI job leaves its own files in the work tree, such as a kubeconfig or a report.
	if prose.MatchString(name) || !isSource && !isTracked {
		return Unrendered{}, false
	}
	found := Unrendered{Location: finding.Location{File: fromWorkingDirectory(path), Line: 1}, Outside: !inside}
	if !isSource && !inside && !c.built.Has(path) && !c.isInClusterChart(path) {
		return found, false
	}
	// A link that was read is judged as the file that it leads to.
	target := c.now.realPath(path)
	isDecoded := (c.decoded.Has(path) || c.decoded.Has(target)) && !c.skipped.HasAny(path, target)
	if c.built.HasAny(path, target) || isDecoded && c.unbuilt == nil {
		return Unrendered{}, false
	}
	before, now := c.before.contentOf(path), c.now.contentOf(path)
	if before.equals(now) {
		return Unrendered{}, false
	}
	found.Before, found.Now = before.objects, now.objects
	if c.now.lacks(path) {
		found.Commit = c.before.commit
	}
	found.Tool, found.Kustomization = c.toolOf(path, slices.Concat(before.objects, now.objects))
	switch {
	case isDecoded:
		return found, found.Kustomization != ""
	case inside:
		return found, true
	default:
		return found, c.bearsOnClusters(path, before) || c.bearsOnClusters(path, now)
	}
}

// isInside reports whether the user pointed at a file, be it one that is no manifest.
func (c *comparison) isInside(path string) bool {
	if c.decoded.Has(path) || c.skipped.Has(path) || slices.ContainsFunc(c.unbuilt, func(u unbuilt) bool { return u.path == path }) {
		return true
	}
	return slices.ContainsFunc(c.folders, func(folder string) bool {
		relative, ok := pathFrom(folder, path)
		return ok && !isHidden(relative) && (c.now.Recursive || filepath.Dir(relative) == ".")
	})
}

// toolOf says what a file is for and, if that is a kustomization, in which folder.
func (c *comparison) toolOf(path string, objects []*Document) (_ Tool, kustomization string) {
	if ToolOf(path) == Kustomize {
		return Kustomize, fromWorkingDirectory(filepath.Dir(path))
	}
	ofClusters := without(objects, func(d *Document) bool { return !isOfClusterAPI(d) })
	for _, u := range c.unbuilt {
		if slices.Contains(u.patches, path) && (objects == nil || len(ofClusters) > 0) || len(ofClusters) > 0 && u.alters(path, ofClusters) {
			return Kustomize, fromWorkingDirectory(filepath.Dir(u.path))
		}
	}
	switch {
	case c.chartOf(path) != "":
		return Helm, ""
	case len(ofClusters) > 0:
		return NoTool, ""
	default:
		return ToolOf(fromWorkingDirectory(path)), ""
	}
}

// clusterAPIText finds Cluster API in text that is no manifest yet: as an API version, or as the target of a patch.
var clusterAPIText = regexp.MustCompile(`cluster\.x-k8s\.io/v\d|group: *\S*cluster\.x-k8s\.io|` +
	`kind: *(ClusterClass|MachineDeployment|MachinePool|\w+ControlPlane|\w+MachineTemplate)\b`)

func isOfClusterAPI(d *Document) bool { return IsClusterAPIGroup(d.Object.GroupVersionKind().Group) }

// IsClusterAPIGroup holds for the API groups of providers too. It leaves out clusterctl's, whose files only look like objects.
func IsClusterAPIGroup(group string) bool {
	return strings.HasSuffix(group, "cluster.x-k8s.io") && !strings.HasPrefix(group, "clusterctl.")
}

// bearsOnClusters is for a file outside the sources, which is a concern only if something ties it to clusters.
func (c *comparison) bearsOnClusters(path string, content content) bool {
	switch {
	case ToolOf(path) == Kustomize:
		listsInput := func(resource string) bool {
			return slices.ContainsFunc(c.decoded.UnsortedList(), func(file string) bool { return isBelow(resource, file) })
		}
		return clusterAPIText.Match(content.text) || slices.ContainsFunc(parseUnbuilt(path, content.text).resources, listsInput)
	case c.isInClusterChart(path):
		return true
	case content.objects != nil:
		return slices.ContainsFunc(content.objects, isOfClusterAPI)
	default:
		return !isHidden(fromWorkingDirectory(path)) && (clusterAPIText.Match(content.text) || c.looksLikeClusterValues(content.text))
	}
}

var (
	poolsSetting   = regexp.MustCompile(`(?m)^\W*(machineDeployments|machinePools)"?:`)
	versionSetting = regexp.MustCompile(`(?i)\b(?:kubernetes_?|k8s_?)?version"?: *["']?v?(1\.\d+\.\d+)`)
)

// looksLikeClusterValues tells a cluster's values from an application's: they list pools, or set a version that a cluster of the input has.
func (c *comparison) looksLikeClusterValues(text []byte) bool {
	return poolsSetting.Match(text) || slices.ContainsFunc(versionSetting.FindAllSubmatch(text, -1), func(match [][]byte) bool {
		return slices.ContainsFunc(slices.Concat(c.before.Documents, c.now.Documents), func(d *Document) bool {
			version := cmp.Or(capi.String(d.Object, "spec", "version"), capi.String(d.Object, "spec", "topology", "version"))
			return isOfClusterAPI(d) && version == "v"+string(match[1])
		})
	})
}

// chartOf is the folder of the Helm chart that a file is or was in, or "".
func (c *comparison) chartOf(path string) string {
	for folder := filepath.Dir(path); folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if chart := filepath.Join(folder, chartFile); !c.now.lacks(chart) || !c.before.lacks(chart) {
			return folder
		}
	}
	return ""
}

func (c *comparison) isInClusterChart(path string) bool {
	chart := c.chartOf(path)
	if relative, _ := pathFrom(chart, path); chart == "" || isHidden(relative) {
		return false
	}
	if _, known := c.clusterCharts[chart]; !known {
		templates := filepath.Join(chart, "templates")
		c.clusterCharts[chart] = c.now.mentionsClusterAPI(templates) || c.before.mentionsClusterAPI(templates)
	}
	return c.clusterCharts[chart]
}

// mentionsClusterAPI searches a file, or all that is below a folder.
func (r *reader) mentionsClusterAPI(path string) bool {
	if !r.isDir(path) || r.files.IsLink(path) {
		return clusterAPIText.Match(r.contentOf(path).text)
	}
	names, _ := r.files.List(path) // What cannot be listed shows no sign of it.
	return slices.ContainsFunc(names, func(name string) bool { return r.mentionsClusterAPI(filepath.Join(path, name)) })
}

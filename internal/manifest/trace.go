package manifest

import (
	"path/filepath"
	"slices"
	"strconv"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
)

// kustomization is a kustomization file that a build has read.
type kustomization struct {
	types.Kustomization
	parsedChunk
	dir string
}

// trace follows a kustomization that has been built, to find where its objects
// were written. Kustomize can tell only the file of a resource, and only by adding
// annotations, which changes what some patches do. A component gets its parent's origins.
func (b *build) trace(dir string, origins []*origin) []*origin {
	k := b.kustomizationIn(dir)
	if k == nil {
		return origins // It is remote.
	}
	for _, resource := range slices.Concat(k.Resources, k.Bases) { //nolint:staticcheck // Kustomize still reads the deprecated fields.
		path := k.pathOf(resource)
		if b.IsDir(path) {
			origins = append(origins, b.trace(path, nil)...)
		}
		for _, d := range objectsIn(b.partsOf(path)) {
			origins = append(origins, &origin{
				resource: d, names: []string{d.Object.GetName()}, namespaces: []string{d.Object.GetNamespace()},
				layers: []layer{{d.chunk, d.Object.Object, d.within, func(field []string) ([]string, bool) { return field, true }}},
			})
		}
	}
	for _, component := range k.Components {
		origins = b.trace(k.pathOf(component), origins)
	}

	// The rest is in the order of Kustomize's transformers.
	for i, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // As above.
		parts := b.partsOf(k.pathOf(string(patch)))
		if parts == nil {
			parts = b.inlineParts(k, "patchesStrategicMerge", strconv.Itoa(i))
		}
		tracePatch(parts, nil, origins)
	}
	b.tracePatches(k, "patches", k.Patches, origins)
	for _, o := range origins {
		k.traceMetadata(o)
	}
	b.tracePatches(k, "patchesJson6902", k.PatchesJson6902, origins) //nolint:staticcheck // As above.
	return origins
}

func (b *build) kustomizationIn(dir string) *kustomization {
	dir, _ = b.reader.files.RealPath(dir)
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		for _, part := range b.partsOf(filepath.Join(dir, name)) {
			if k := (&kustomization{parsedChunk: part, dir: dir}); part.value != nil && k.Unmarshal(part.chunk.text) == nil {
				return k
			}
		}
	}
	return nil
}

func (k *kustomization) pathOf(written string) string {
	if filepath.IsAbs(written) {
		return written
	}
	return filepath.Join(k.dir, written)
}

// partsOf is nil for a file that Kustomize did not read.
func (b *build) partsOf(path string) []parsedChunk {
	path, err := b.reader.files.RealPath(path)
	if err != nil || b.read[path] == nil {
		return nil
	}
	return b.reader.parse(b.read[path], func(int) {})
}

// traceMetadata follows the fields that name and label every object.
func (k *kustomization) traceMetadata(o *origin) {
	o.names = append(o.names, k.NamePrefix+o.names[len(o.names)-1]+k.NameSuffix)
	add := func(pathTo func([]string) ([]string, bool), within ...string) {
		if value, exists := valueAt(k.value, within...); exists {
			o.layers = append(o.layers, layer{k.chunk, value, within, pathTo})
		}
	}
	if k.Namespace != "" {
		o.namespaces = append(o.namespaces, k.Namespace)
		add(below([]string{"metadata", "namespace"}), "namespace")
	}
	for i := range k.Labels {
		add(memberOf("labels", "matchLabels"), "labels", strconv.Itoa(i), "pairs")
	}
	add(memberOf("labels", "matchLabels"), "commonLabels")
	add(memberOf("annotations"), "commonAnnotations")
}

// memberOf is the pathTo of a layer that sets members of the maps with certain names, wherever they are.
func memberOf(maps ...string) func([]string) ([]string, bool) {
	return func(field []string) ([]string, bool) {
		if len(field) < 2 {
			return nil, false
		}
		return field[len(field)-1:], slices.Contains(maps, field[len(field)-2])
	}
}

// below is the pathTo of a layer that sets one field, and so all that lies below it. Any index stands for any other.
func below(set []string) func([]string) ([]string, bool) {
	isIndex := func(step string) bool {
		_, err := strconv.Atoi(step)
		return err == nil || step == "-"
	}
	return func(field []string) ([]string, bool) {
		if len(field) < len(set) {
			return nil, false
		}
		return field[len(set):], slices.EqualFunc(field[:len(set)], set, func(a, b string) bool { return a == b || isIndex(a) && isIndex(b) })
	}
}

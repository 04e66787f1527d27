package manifest

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

// kustomization is a kustomization file that a build has read.
type kustomization struct {
	types.Kustomization
	*chunk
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
	for _, resource := range k.Resources {
		path := k.pathOf(resource)
		if b.IsDir(path) {
			origins = append(origins, b.trace(path, nil)...)
		}
		for _, d := range inputOf(b.partsOf(path)).Documents {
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
	for i, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // Kustomize still reads the deprecated fields.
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
	dir = b.reader.realPath(dir)
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		for _, part := range b.partsOf(filepath.Join(dir, name)) {
			if k := (&kustomization{chunk: part, dir: dir}); part.value != nil && k.Unmarshal(part.text) == nil {
				k.FixKustomization()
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
func (b *build) partsOf(path string) []*chunk {
	if f := b.read[b.reader.realPath(path)]; f != nil {
		return b.reader.parse(f)
	}
	return nil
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

// tracePatches follows the patches in one field of a kustomization.
func (b *build) tracePatches(k *kustomization, field string, patches []types.Patch, origins []*origin) {
	for i, patch := range patches {
		if patch.Path != "" {
			tracePatch(b.partsOf(k.pathOf(patch.Path)), patch.Target, origins)
		} else {
			tracePatch(b.inlineParts(k, field, strconv.Itoa(i), "patch"), patch.Target, origins)
		}
	}
}

// inlineParts parses a patch that is a string in a kustomization.
func (b *build) inlineParts(k *kustomization, path ...string) []*chunk {
	node, _ := k.find(path)
	if node == nil {
		return nil
	}
	inline := *k.file
	inline.text = []byte(node.Value)
	parts := b.reader.parse(&inline)
	for _, part := range parts {
		if node.Style == yaml.LiteralStyle {
			part.firstLine += k.at(node.Line).Line
		} else {
			part.onlyAt = new(k.at(node.Line))
		}
	}
	return parts
}

// tracePatch adds a patch to the origins that it applies to. A strategic merge patch with no target names its own.
func tracePatch(parts []*chunk, target *types.Selector, origins []*origin) {
	for _, part := range parts {
		selector := target
		var layers []layer
		var newName string
		switch patch := part.value.(type) {
		case map[string]any:
			object := unstructured.Unstructured{Object: patch}
			named := resid.NewResIdWithNamespace(resid.Gvk{Kind: object.GetKind()}, object.GetName(), object.GetNamespace())
			selector = cmp.Or(target, &types.Selector{ResId: named})
			layers = []layer{{part, patch, nil, exceptIdentity}}
		case []any:
			layers, newName = jsonPatchLayers(part, patch)
		}
		for _, o := range selected(selector, origins) {
			o.layers = append(o.layers, layers...)
			if newName != "" {
				o.names = append(o.names, newName)
			}
		}
	}
}

// exceptIdentity is the pathTo of a strategic merge patch, in which some fields only pick the object.
func exceptIdentity(field []string) ([]string, bool) {
	identity := []string{"", "apiVersion", "kind", "metadata", "metadata.name", "metadata.namespace"}
	return field, !slices.Contains(identity, strings.Join(field, "."))
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

func jsonPatchLayers(c *chunk, operations []any) (layers []layer, newName string) {
	for i, item := range operations {
		operation, _ := item.(map[string]any)
		if operation["op"] != "add" && operation["op"] != "replace" {
			continue
		}
		pointer, _ := operation["path"].(string)
		path := strings.Split(pointer, "/")[1:]
		for j, step := range path {
			path[j] = unescapePointer.Replace(step)
		}
		layers = append(layers, layer{c, operation["value"], []string{strconv.Itoa(i), "value"}, below(path)})
		if pointer == "/metadata/name" {
			newName, _ = operation["value"].(string)
		}
	}
	return layers, newName
}

func selected(selector *types.Selector, origins []*origin) []*origin {
	if selector == nil {
		return nil
	}
	pattern, errPattern := types.NewSelectorRegex(selector)
	byLabel, errLabel := labels.Parse(selector.LabelSelector)
	byAnnotation, errAnnotation := labels.Parse(selector.AnnotationSelector)
	if cmp.Or(errPattern, errLabel, errAnnotation) != nil {
		return nil
	}
	matchesNamespace := func(namespace string) bool { return pattern.MatchNamespace(cmp.Or(namespace, resid.DefaultNamespace)) }
	return without(origins, func(o *origin) bool {
		kind := o.resource.Object.GroupVersionKind()
		return !pattern.MatchGvk(resid.Gvk{Group: kind.Group, Version: kind.Version, Kind: kind.Kind}) ||
			!slices.ContainsFunc(o.names, pattern.MatchName) || !slices.ContainsFunc(o.namespaces, matchesNamespace) ||
			!byLabel.Matches(o.metadata("labels", byLabel)) || !byAnnotation.Matches(o.metadata("annotations", byAnnotation))
	})
}

// metadata returns those of the object's labels or annotations that a selector asks about, as the layers so far have set them.
func (o *origin) metadata(field string, selector labels.Selector) labels.Set {
	set := labels.Set{}
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		for _, l := range o.layers {
			if path, ok := l.pathTo([]string{"metadata", field, requirement.Key()}); ok {
				if value, exists := valueAt(l.value, path...); exists {
					set[requirement.Key()], _ = value.(string)
				}
			}
		}
	}
	return set
}

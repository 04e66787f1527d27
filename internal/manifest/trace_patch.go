package manifest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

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
func (b *build) inlineParts(k *kustomization, path ...string) []parsedChunk {
	node, _ := k.chunk.find(path)
	if node == nil {
		return nil
	}
	inline := *k.chunk.file
	inline.text = []byte(node.Value)
	parts := b.reader.parse(&inline, func(int) {})
	for _, part := range parts {
		if node.Style == yaml.LiteralStyle {
			part.chunk.firstLine += k.chunk.at(node.Line).Line
		} else {
			part.chunk.onlyAt = new(k.chunk.at(node.Line))
		}
	}
	return parts
}

// tracePatch adds a patch to the origins that it applies to. A strategic merge patch with no target names its own.
func tracePatch(parts []parsedChunk, target *types.Selector, origins []*origin) {
	for _, part := range parts {
		selector := target
		var layers []layer
		var newName string
		switch patch := part.value.(type) {
		case map[string]any:
			object := unstructured.Unstructured{Object: patch}
			selector = cmp.Or(target, &types.Selector{ResId: resid.NewResIdWithNamespace(resid.Gvk{Kind: object.GetKind()}, object.GetName(), object.GetNamespace())})
			layers = []layer{{part.chunk, patch, nil, exceptIdentity}}
		case []any:
			layers, newName = jsonPatchLayers(part.chunk, patch)
		}
		for _, o := range selected(selector, origins) {
			if o.layers = append(o.layers, layers...); newName != "" {
				o.names = append(o.names, newName)
			}
		}
	}
}

// exceptIdentity is the pathTo of a strategic merge patch, in which some fields only pick the object.
func exceptIdentity(field []string) ([]string, bool) {
	return field, !slices.Contains([]string{"", "apiVersion", "kind", "metadata", "metadata.name", "metadata.namespace"}, strings.Join(field, "."))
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
	return slices.DeleteFunc(slices.Clone(origins), func(o *origin) bool {
		kind := o.resource.Object.GroupVersionKind()
		return !pattern.MatchGvk(resid.Gvk{Group: kind.Group, Version: kind.Version, Kind: kind.Kind}) ||
			!slices.ContainsFunc(o.names, pattern.MatchName) ||
			!slices.ContainsFunc(o.namespaces, func(namespace string) bool { return pattern.MatchNamespace(cmp.Or(namespace, resid.DefaultNamespace)) }) ||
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

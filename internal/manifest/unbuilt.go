package manifest

import (
	"path/filepath"
	"reflect"
	"slices"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// unbuilt is a kustomization that was read as a file, and not built. Its paths are real ones.
type unbuilt struct {
	path string
	// resources are the files and folders that it takes objects from.
	resources, patches []string
	namespace          string
	// transforms says that it may do more to those objects than give them the namespace.
	transforms bool
}

// parseUnbuilt takes the real path of a kustomization and its text. One that cannot be parsed lists nothing.
func parseUnbuilt(path string, text []byte) unbuilt {
	var k types.Kustomization
	if yaml.Unmarshal(text, &k) != nil {
		return unbuilt{path: path}
	}
	k.FixKustomization()
	u := unbuilt{path: path, namespace: k.Namespace}
	inFolder := func(name string) string { return filepath.Join(filepath.Dir(path), name) }
	for _, name := range slices.Concat(k.Resources, k.Components) {
		u.resources = append(u.resources, inFolder(name))
	}
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { //nolint:staticcheck // Kustomize still applies them.
		u.patches = append(u.patches, inFolder(patch.Path))
	}
	for _, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // Kustomize still applies them.
		u.patches = append(u.patches, inFolder(string(patch)))
	}
	onlyListing := types.Kustomization{
		TypeMeta: k.TypeMeta, MetaData: k.MetaData, Resources: k.Resources, Namespace: k.Namespace,
		ConfigMapGenerator: k.ConfigMapGenerator, SecretGenerator: k.SecretGenerator, GeneratorOptions: k.GeneratorOptions,
		Configurations: k.Configurations, SortOptions: k.SortOptions,
	}
	u.transforms = !reflect.DeepEqual(k, onlyListing)
	return u
}

// alters reports whether the objects of a file would be applied otherwise than they are written.
func (u unbuilt) alters(path string, objects []*Document) bool {
	moves := u.namespace != "" && slices.ContainsFunc(objects, func(d *Document) bool { return d.Object.GetNamespace() != u.namespace })
	return (u.transforms || moves) && slices.ContainsFunc(u.resources, func(resource string) bool { return isBelow(resource, path) })
}

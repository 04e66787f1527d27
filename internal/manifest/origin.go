package manifest

import (
	"slices"
	"strconv"

	"github.com/capiguard/capiguard/internal/finding"
)

// origin is where an object that Kustomize built was written.
type origin struct {
	resource *Document
	// names and namespaces are all that the object has had, the latest last. A patch may pick it by any.
	names, namespaces []string
	// layers are the resource, and then what changed it, in that order.
	layers []layer
}

// layer is a part of a file that sets fields of an object.
type layer struct {
	chunk *chunk
	// value is the part, and within is the path to it in chunk.
	value  any
	within []string
	// pathTo turns the path of an object's field into a path within value, if the layer can set that field.
	pathTo func(field []string) (path []string, ok bool)
}

// assignOrigins pairs built objects with their origins, by name. Objects that were
// renamed in a way that trace does not follow are paired by order, which Kustomize keeps.
func assignOrigins(built []*Document, origins []*origin) {
	type identity struct{ kind, namespace, name string }
	named := map[identity]*origin{}
	for _, o := range origins {
		named[identity{o.resource.Object.GetKind(), o.namespaces[len(o.namespaces)-1], o.names[len(o.names)-1]}] = o
	}
	taken, unpaired := map[*origin]bool{}, map[string][]*Document{}
	for _, d := range built {
		kind := d.Object.GetKind()
		d.origin = named[identity{kind, d.Object.GetNamespace(), d.Object.GetName()}]
		if d.origin == nil {
			unpaired[kind] = append(unpaired[kind], d)
		}
		taken[d.origin] = true
	}
	for kind, documents := range unpaired {
		left := without(origins, func(o *origin) bool { return taken[o] || o.resource.Object.GetKind() != kind })
		if len(left) == len(documents) {
			for i, d := range documents {
				d.origin = left[i]
			}
		}
	}
}

// locate finds the last layer that gives a field the value that it has. If none
// does, as after a replacement or a name prefix, it finds the last that has the field.
func (o *origin) locate(field []string, value any) finding.Location {
	_, isObject := value.(map[string]any)
	_, isList := value.([]any)
	for _, matches := range []func(any) bool{
		func(written any) bool { return isObject || isList || written == value },
		func(any) bool { return true },
	} {
		for _, l := range slices.Backward(o.layers) {
			path, ok := l.pathTo(field)
			if ok {
				path, ok = search(l.value, path, matches)
			}
			if !ok {
				continue
			}
			if at, found := l.chunk.locate(slices.Concat(l.within, path)); found {
				return at
			}
		}
	}
	return o.resource.Location()
}

// search follows a path to a value that matches. Patches shift the items of a list, so it tries the other indices too.
func search(value any, path []string, matches func(any) bool) (actual []string, found bool) {
	if len(path) == 0 {
		return nil, matches(value)
	}
	steps := []string{path[0]}
	items, _ := value.([]any)
	for i := range items {
		steps = append(steps, strconv.Itoa(i))
	}
	for _, step := range steps {
		if child, exists := valueAt(value, step); exists {
			if rest, found := search(child, path[1:], matches); found {
				return append([]string{step}, rest...), true
			}
		}
	}
	return nil, false
}

// valueAt follows a path, in which an item of a list is named by its index.
func valueAt(value any, path ...string) (_ any, exists bool) {
	for _, step := range path {
		members, _ := value.(map[string]any)
		items, _ := value.([]any)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(items) {
			value = items[i]
		} else if value, exists = members[step]; !exists {
			return nil, false
		}
	}
	return value, true
}

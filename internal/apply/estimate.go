package apply

import (
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// estimate lays file over live as a server-side apply does. A field that file lacks goes if it is among the
// applier's own and not among those of others. The library for this needs the schema, which a caller may not be allowed to read.
func estimate(file, live *unstructured.Unstructured, own, others *fieldpath.Set) *unstructured.Unstructured {
	merged := (&unstructured.Unstructured{Object: owners{own, others}.mergeMaps(file.Object, live.Object)}).DeepCopy()
	dropNulls(merged.Object)
	return merged
}

// owners are the managed fields below one place in an object.
type owners struct{ own, others *fieldpath.Set }

func (o owners) below(step fieldpath.PathElement) owners {
	return owners{o.own.WithPrefix(step), o.others.WithPrefix(step)}
}

// ownsAlone reports whether the applier holds what a step leads to, and no other manager holds any of it.
func (o owners) ownsAlone(step fieldpath.PathElement) bool {
	return o.own.Members.Has(step) && !o.others.Members.Has(step) && o.others.WithPrefix(step).Empty()
}

func (o owners) mergeMaps(file, live map[string]any) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, file)
	for name, member := range live {
		step := fieldpath.FieldNameElement(name)
		below := o.below(step)
		given, isGiven := file[name]
		liveMap, isMap := member.(map[string]any)
		givenMap, _ := given.(map[string]any)
		liveList, isList := member.([]any)
		givenList, _ := given.([]any)
		hasParts := !below.own.Empty()
		switch {
		case isGiven && reflect.TypeOf(given) != reflect.TypeOf(member):
		case !hasParts && o.ownsAlone(step) && (!isGiven || len(givenMap) > 0): // It is replaced or removed as a whole.
		case isMap:
			if members := below.mergeMaps(givenMap, liveMap); isGiven || !hasParts || len(members) > 0 {
				merged[name] = members
			}
		case isList && hasParts:
			if items := below.mergeLists(givenList, liveList); len(items) > 0 {
				merged[name] = items
			}
		case !isGiven:
			merged[name] = member
		}
	}
	return merged
}

// mergeLists is for a list whose items are held one by one.
func (o owners) mergeLists(file, live []any) []any {
	merged := slices.Clone(file)
	for _, item := range live {
		step := o.stepTo(item)
		i := slices.IndexFunc(file, func(given any) bool { return step.Equals(o.stepTo(given)) })
		members, _ := item.(map[string]any)
		switch {
		case i >= 0 && step.Key != nil:
			given, _ := file[i].(map[string]any)
			merged[i] = o.below(step).mergeMaps(given, members)
		case i >= 0, o.ownsAlone(step):
		case step.Key != nil:
			// The item stays for another manager's sake, with its keys and without what the applier held alone.
			keys := map[string]any{}
			for _, key := range *step.Key {
				keys[key.Name] = members[key.Name]
			}
			merged = append(merged, o.below(step).mergeMaps(keys, members))
		default:
			merged = append(merged, item)
		}
	}
	return merged
}

// stepTo names an item of a list as the applier's managed fields would: by the same keys, or else by its value.
func (o owners) stepTo(item any) fieldpath.PathElement {
	members, _ := item.(map[string]any)
	for held := range o.own.Members.All() {
		if held.Key != nil {
			keys := slices.Clone(*held.Key)
			for i := range keys {
				keys[i].Value = value.NewValueInterface(members[keys[i].Name])
			}
			return fieldpath.PathElement{Key: &keys}
		}
	}
	return fieldpath.ValueElement(value.NewValueInterface(item))
}

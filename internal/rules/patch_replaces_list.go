package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// PatchReplacesList is a patch of a class that adds a whole list over entries of the template or of an earlier patch, and drops some.
const PatchReplacesList finding.Reason = "PatchReplacesList"

func init() { define(rule{reason: PatchReplacesList, find: patchReplacesList}) }

func patchReplacesList(ctx context.Context, s *subject) (findings []finding.Finding, _ error) {
	if s.key.GroupKind == graph.ClassKind {
		return replacedLists(ctx, s.after, s.object)
	}
	if !kinds.IsTemplate(s.key.Kind) || !s.after.Changes(s.key) || capi.TopologyOwned(s.object) {
		return nil, nil
	}
	// A template can gain an entry that a patch of a live class drops.
	stored, err := s.stored(ctx)
	if err != nil || stored != nil && differingFields(stored, s.object, "spec.template") == nil {
		return nil, err
	}
	classes, errs := s.after.Referrers(ctx, graph.ClassKind, s.key)
	for _, class := range classes {
		if s.after.Changes(graph.KeyOf(class)) || Ignores(class, PatchReplacesList) {
			continue
		}
		found, err := replacedLists(ctx, s.after, class)
		known, _ := replacedLists(ctx, s.before, class) // In doubt, the fault is new.
		found = slices.DeleteFunc(found, func(f finding.Finding) bool { return slices.Contains(known, f) })
		findings, errs = append(findings, found...), errors.Join(errs, err)
	}
	return findings, errs
}

// replacedLists has at most one finding for each operation of a class's patches.
func replacedLists(ctx context.Context, objects graph.Reader, untyped *unstructured.Unstructured) (findings []finding.Finding, errs error) {
	class, err := capi.Typed[clusterv1.ClusterClass](untyped)
	if err != nil {
		return nil, nil // The API server refuses it.
	}
	for _, target := range patchTargets(class) {
		operations := target.operations(class)
		for i, op := range operations {
			_, isList := entriesIn(op.value, op.Path)
			if op.Op != "add" || !isList || slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Field == op.field }) {
				continue
			}
			template, err := templateAsPatched(ctx, objects, class.Namespace, target.template)
			errs = errors.Join(errs, err)
			if dropped := droppedEntries(template, operations[:i], op, operations[i+1:]); len(dropped) > 0 {
				findings = append(findings, replacedList(graph.KeyOf(untyped), op, dropped))
			}
		}
	}
	return findings, errs
}

// templateAsPatched returns a template in the API version that its class names, which the patches' paths are for. It may be nil.
func templateAsPatched(
	ctx context.Context, objects graph.Reader, namespace string, ref clusterv1.ClusterClassTemplateReference,
) (*unstructured.Unstructured, error) {
	kind := ref.GroupVersionKind()
	template, err := objects.Get(ctx, graph.Key{GroupKind: kind.GroupKind(), Namespace: namespace, Name: ref.Name})
	if template != nil {
		template, _ = convert.To(ctx, template, kind.Version) // Only its provider can convert a provider's template.
	}
	return template, err
}

// droppedEntries are those that the list has when op replaces it, and that neither op nor a later operation may put back.
func droppedEntries(template *unstructured.Unstructured, earlier []operation, op operation, later []operation) (entries []listEntry) {
	put := func(source string, names []string) {
		for _, name := range names {
			entries = append(entries, listEntry{name, source})
		}
	}
	if template != nil {
		names, _ := entriesIn(valueBelow(template.Object, op.Path), op.Path)
		put(capi.Title(template), names)
	}
	for _, other := range earlier {
		names, effect := other.effectOn(op.Path)
		if effect == overwrites {
			entries = nil
		}
		// Two patches with different conditions may never be enabled together.
		if other.enabledIf == "" || op.enabledIf == "" || other.enabledIf == op.enabledIf {
			put("the patch "+other.patch, names)
		}
	}
	kept, _ := entriesIn(op.value, op.Path)
	for _, other := range later {
		names, _ := other.effectOn(op.Path)
		kept = append(kept, names...)
	}
	return slices.DeleteFunc(entries, func(entry listEntry) bool {
		return entry.name == "" || slices.ContainsFunc(kept, func(name string) bool { return mayBeEqual(name, entry.name) })
	})
}

// listEntry is an entry of a list, and the template or the patch that put it there.
type listEntry struct{ name, source string }

func replacedList(class graph.Key, op operation, dropped []listEntry) finding.Finding {
	var names, sources []string
	for _, entry := range dropped {
		names, sources = append(names, strings.ReplaceAll(entry.name, unknownText, "…")), append(sources, entry.source)
	}
	// The name of a flag is harmless. Any other entry, such as a command, may hold a secret.
	what := fmt.Sprintf("%d of the entries", len(dropped))
	if isArguments(op.Path) && strings.Contains(op.Path, "Configuration/") {
		what = text.Few(names, 3)
	}
	when := ""
	if op.enabledIf != "" {
		when = " wherever the patch is enabled"
	}
	cure := "Add each entry with a path that ends in /-"
	if _, isMap := op.value.(map[string]any); isMap {
		cure = "Add each entry with a path that ends in its name"
	}
	return finding.Finding{
		Severity: finding.Warning, Object: class, Field: op.field,
		Message: fmt.Sprintf("the patch %s of %s adds a whole list at %s, which drops %s from %s%s. %s",
			op.patch, class, op.Path, what, text.Few(slices.Compact(sources), 3), when, cure),
	}
}

package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
)

const reasonNotRendered = "NotRendered"

// notRendered has a finding for each changed file or object that may make clusters, and that was not turned into their objects.
func (r *Run) notRendered(ctx context.Context, in *manifest.Input, prune bool) (findings []finding.Finding) {
	if slices.Contains(r.Ignore, reasonNotRendered) {
		return nil
	}
	for _, file := range in.Unrendered {
		if len(file.Documents) == 0 || !all(file.Documents, silencesNotRendered) {
			findings = append(findings, notRenderedAt(file.Location, fileNotRendered(file)))
		}
	}
	appliedByHelm := sync.OnceValues(func() (helmObjects, error) { return r.liveHelmObjects(ctx) })
	var searchErr error
	wide := withOutside(in)
	before, inside := r.byKey(wide.Base.Documents), sets.New(slices.Concat(in.Documents, in.Base.Documents)...)
	mayMakeClusters := func(renderer *manifest.Document) bool {
		key := r.keyOf(renderer.Object)
		switch isRelease := key.GroupKind == helmRelease; {
		case inside.Has(renderer) && (!isRelease || before[key] == nil):
			return true
		case !isRelease:
			return r.appliesInput(renderer, in) || before[key] != nil && r.appliesInput(before[key][0], in)
		}
		applied, err := appliedByHelm()
		searchErr = err
		if !inside.Has(renderer) {
			return applied.areLabelledFor(renderer.Object) // Most that are outside the paths are applications.
		}
		return err != nil || applied.mayBeOf(key, renderer.Object) || applied.mayBeOf(key, before[key][0].Object)
	}
	for _, change := range r.renderChanges(wide) {
		if change.isDeletion && (!prune || policy.KeptFromPruning(change.changed.Object)) {
			continue
		}
		if i := slices.IndexFunc(change.renderers, mayMakeClusters); i >= 0 {
			findings = append(findings, notRenderedAt(change.changed.Location(), objectNotRendered(change, change.renderers[i])))
		}
	}
	for _, renderer := range activeRenderers(in) {
		for _, file := range in.Outside {
			if namesFile(renderer, in.PathInRepository(file.File)) && mayMakeClusters(renderer) {
				named := manifest.Unrendered{Location: file.Location, Tool: rendererKinds[renderer.Object.GroupVersionKind().GroupKind()]}
				findings = append(findings, notRenderedAt(file.Location, capi.Title(renderer.Object)+" names it: "+fileNotRendered(named)))
			}
		}
	}
	if searchErr != nil {
		findings = append(findings, uncheckedBy(searchErr, "it is not known whether Helm has applied any live cluster"))
	}
	return findings
}

// deletedDefinitions has a finding for each CRD of Cluster API or a provider that is pruned, since all objects of its kind go with it.
func (r *Run) deletedDefinitions(in *manifest.Input) (findings []finding.Finding) {
	wide := withOutside(in)
	now := r.byKey(wide.Documents)
	for _, d := range wide.Base.Documents {
		key := r.keyOf(d.Object)
		if key.Kind != "CustomResourceDefinition" || !strings.HasSuffix(key.Name, "."+capi.Cluster.Group) ||
			now[key] != nil || policy.KeptFromPruning(d.Object) {
			continue
		}
		f := notRenderedAt(d.Location(), "this change deletes the CRD "+key.Name+", and with it every live object of that kind")
		if key.Name == "clusters."+capi.Cluster.Group {
			f.Severity, f.Reason = finding.Error, rules.ClusterDeleted
		}
		if f.Message += ". If that is meant, run check with --ignore " + string(f.Reason); !r.ignores(d.Object, f.Reason) {
			findings = append(findings, f)
		}
	}
	return findings
}

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}

func silencesNotRendered(d *manifest.Document) bool {
	return d.Excluded || rules.Ignores(d.Object, reasonNotRendered)
}

func notRenderedAt(at finding.Location, message string) finding.Finding {
	at.Text = "" // Values are where secrets are.
	return finding.Finding{Severity: finding.Unchecked, Reason: reasonNotRendered, Location: &at, Message: message}
}

func changedOrDeleted(isDeletion bool) string {
	if isDeletion {
		return "is deleted"
	}
	return "changed"
}

func fileNotRendered(file manifest.Unrendered) string {
	happened, how := changedOrDeleted(file.Commit != ""), howToRender(file.Tool)
	fault := "the file " + happened + ", and was not rendered, so what that does to clusters is not known"
	switch {
	case file.Outside && file.Tool == manifest.NoTool:
		fault, how = "the file "+happened+", and has objects of Cluster API, but is outside the paths that were checked", "Add it with -f or -k"
	case file.Outside:
		fault = "the file " + happened + ", and bears on objects of Cluster API, but is outside the paths that were checked"
	}
	if file.Tool == manifest.Kustomize {
		how = "Build its kustomization, with -k " + file.Kustomization + " in place of -f"
	}
	return fmt.Sprintf("%s. %s. If it makes no cluster that this run is for, add --exclude %s", fault, how, file.File)
}

func objectNotRendered(change renderChange, renderer *manifest.Document) string {
	fault := capi.Title(change.changed.Object) + " " + changedOrDeleted(change.isDeletion)
	if change.changed == renderer {
		fault += ", and what it applies was not rendered"
	} else {
		fault += ", and " + capi.Title(renderer.Object) + ", which reads it, was not rendered"
	}
	how := howToRender(rendererKinds[renderer.Object.GroupVersionKind().GroupKind()])
	silence := fmt.Sprintf("add --exclude %s, or annotate it with %s: %s",
		change.changed.Location().File, rules.IgnoreAnnotation, reasonNotRendered)
	return fmt.Sprintf("%s, so what that does to clusters is not known. %s. If it makes no cluster, %s", fault, how, silence)
}

// howToRender is a sentence with no full stop.
func howToRender(tool manifest.Tool) string {
	const pipe = " | kubectl capiguard check -f -"
	switch tool {
	case manifest.Helm:
		return "To check what Helm makes, run: helm template RELEASE CHART -f VALUES" + pipe
	case manifest.Flux:
		return "To check what Flux makes, run: flux build kustomization NAME --path FOLDER --kustomization-file FILE" + pipe
	case manifest.ArgoCD:
		return "To check what Argo CD makes, run: argocd app manifests APPLICATION --revision REVISION" + pipe
	case manifest.Kustomize:
		return "To check what a kustomization makes, give its folder with -k"
	default:
		return "To check what is made from it, run: YOUR-RENDERER" + pipe
	}
}

// toolOfInput is the tool that input with no object of Cluster API looks to be for.
func toolOfInput(in *manifest.Input) manifest.Tool {
	for _, d := range in.Documents {
		if tool := rendererKinds[d.Object.GroupVersionKind().GroupKind()]; tool != manifest.UnknownTool {
			return tool
		}
	}
	files := slices.Clone(in.Skipped)
	for _, d := range in.Documents {
		files = append(files, d.Location().File)
	}
	for _, file := range files {
		if tool := manifest.ToolOf(file); tool != manifest.UnknownTool {
			return tool
		}
	}
	return manifest.UnknownTool
}

package check

import (
	"cmp"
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

// notRendered has a finding for each changed file or object that may make or delete clusters, and that was not turned into their objects.
func (r *Run) notRendered(ctx context.Context, in *manifest.Input, prune bool) (findings []finding.Finding) {
	// The objects of the changed files outside the paths count too.
	old, current := slices.Clone(in.Base.Documents), slices.Clone(in.Documents)
	for _, file := range in.Outside {
		old, current = append(old, file.Before...), append(current, file.Now...)
	}
	if !slices.Contains(r.Ignore, reasonNotRendered) {
		findings = r.unrenderedChanges(ctx, in, old, current, prune)
	}
	if prune {
		findings = append(findings, r.deletedDefinitions(old, current)...)
	}
	return findings
}

func (r *Run) unrenderedChanges(ctx context.Context, in *manifest.Input, old, current []*manifest.Document, prune bool) []finding.Finding {
	var findings []finding.Finding
	for _, file := range in.Unrendered {
		objects := file.Now
		if file.Commit != "" {
			objects = file.Before
		}
		if len(objects) == 0 || slices.ContainsFunc(objects, isHeeded) {
			findings = append(findings, notRenderedAt(file.Location, fileNotRendered(file)))
		}
	}
	appliedByHelm := sync.OnceValues(func() (helmObjects, error) { return r.liveHelmObjects(ctx) })
	var searchErr error
	before, inside := r.byKey(old), sets.New(slices.Concat(in.Documents, in.Base.Documents)...)
	mayMakeClusters := func(renderer *manifest.Document) bool {
		key := r.keyOf(renderer.Object)
		switch isRelease := key.Kind == "HelmRelease" && toolOf(renderer) == manifest.Helm; {
		case inside.Has(renderer) && (!isRelease || before[key] == nil):
			return true
		case !isRelease:
			return appliesInput(renderer, in) || before[key] != nil && appliesInput(before[key][0], in)
		}
		applied, err := appliedByHelm()
		searchErr = err
		if !inside.Has(renderer) {
			return applied.areLabelledFor(renderer.Object) // Most that are outside the paths are applications.
		}
		return err != nil || applied.mayBeOf(key, renderer.Object) || applied.mayBeOf(key, before[key][0].Object)
	}
	for _, change := range r.renderChanges(old, current) {
		if change.isDeletion && (!prune || policy.KeptFromPruning(change.changed.Object)) {
			continue
		}
		if i := slices.IndexFunc(change.renderers, mayMakeClusters); i >= 0 {
			findings = append(findings, notRenderedAt(change.changed.Location(), objectNotRendered(change, change.renderers[i])))
		}
	}
	for _, renderer := range activeRenderers(in.Documents) {
		for _, file := range in.Outside {
			if namesFile(renderer, in.PathInRepository(file.File)) && mayMakeClusters(renderer) {
				named := manifest.Unrendered{Location: file.Location, Tool: toolOf(renderer)}
				findings = append(findings, notRenderedAt(file.Location, capi.Title(renderer.Object)+" names it: "+fileNotRendered(named)))
			}
		}
	}
	if searchErr != nil {
		findings = append(findings, uncheckedBy(nil, searchErr, "it is not known whether Helm has applied any live cluster"))
	}
	return findings
}

// deletedDefinitions has a finding for each CRD of Cluster API or a provider that is pruned, since all objects of its kind go with it.
func (r *Run) deletedDefinitions(old, current []*manifest.Document) (findings []finding.Finding) {
	now := r.byKey(current)
	for _, d := range old {
		key := r.keyOf(d.Object)
		if key.Kind != capi.CRD.Kind || !strings.HasSuffix(key.Name, "."+capi.Cluster.Group) || now[key] != nil {
			continue
		}
		f := notRenderedAt(d.Location(), "this change deletes the CRD "+key.Name+", and with it every live object of that kind")
		if key.Name == "clusters."+capi.Cluster.Group {
			f.Severity, f.Reason = finding.Error, rules.ClusterDeleted
		}
		f.Message += ". If that is meant, run check with --ignore " + string(f.Reason)
		if !r.ignores(d.Object, f.Reason) && !policy.KeptFromPruning(d.Object) {
			findings = append(findings, f)
		}
	}
	return findings
}

func notRenderedAt(at finding.Location, message string) finding.Finding {
	at.Text = "" // Values are where secrets are.
	return uncheckedAt(&at, reasonNotRendered, message)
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
	how := howToRender(toolOf(renderer))
	silence := fmt.Sprintf("add --exclude %s, or annotate it with %s: %s",
		change.changed.Location().File, rules.IgnoreAnnotation, reasonNotRendered)
	return fmt.Sprintf("%s, so what that does to clusters is not known. %s. If it makes no cluster, %s", fault, how, silence)
}

// howToRender is a sentence with no full stop.
func howToRender(tool manifest.Tool) string {
	switch tool {
	case manifest.Helm:
		return "To check what Helm makes, give --render 'helm template RELEASE CHART -f VALUES'"
	case manifest.Flux:
		return "To check what Flux makes, give --render 'flux build kustomization NAME --path FOLDER --kustomization-file FILE --dry-run'"
	case manifest.ArgoCD:
		return "To check what Argo CD makes, give --render the command that renders the Application's source, such as helm template"
	case manifest.Kustomize:
		return "To check what a kustomization makes, give its folder with -k"
	default:
		return "To check what is made from it, give --render your renderer's command"
	}
}

// toolOfInput is the tool that input with no object of Cluster API looks to be for.
func toolOfInput(in *manifest.Input) manifest.Tool {
	var byKind, bySkippedFile, byFile manifest.Tool
	for _, d := range in.Documents {
		byKind, byFile = cmp.Or(byKind, toolOf(d)), cmp.Or(byFile, manifest.ToolOf(d.Location().File))
	}
	for _, file := range in.Skipped {
		bySkippedFile = cmp.Or(bySkippedFile, manifest.ToolOf(file))
	}
	return cmp.Or(byKind, bySkippedFile, byFile)
}

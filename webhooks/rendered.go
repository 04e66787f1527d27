package webhooks

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// rolloutRisks are the warnings that a write brings into what a topology renders.
// The topology controller's own writes draw them too, but nobody reads its warnings.
func (g *guard) rolloutRisks(ctx context.Context, next *clusterv1.Cluster, c topologyChange) (findings []finding.Finding) {
	cluster, _ := capi.Untyped(capi.Cluster, next) // Cluster API's own types always convert.
	cached := g.Cache.Objects(g.Live, 0)
	// Without its live owner, a part only counts as being in no rollout.
	owners, _ := cached.Referrers(ctx, kinds.MachineDeployment.GroupKind(), graph.KeyOf(cluster))
	if controlPlane, _ := graph.ControlPlaneOf(ctx, cached, cluster); controlPlane != nil {
		owners = append(owners, controlPlane)
	}
	for _, part := range c.after.Parts {
		var live *unstructured.Unstructured
		if i := slices.IndexFunc(owners, part.StandsFor); i >= 0 {
			live = owners[i]
		}
		if live != nil && part.Pool != "" && plan.IsDeferred(next, live) {
			continue
		}
		after, before := objectsOf(c.after, part), objectsOf(c.before.Rendering, part)
		if len(before) > 0 {
			before = asPredecessors(before, after)
			takeState(before[0], live)
			takeState(after[0], live)
		}
		for _, f := range rules.Rendering(ctx, cached, cluster, before, after).Findings {
			// The name of a rendered object is random.
			message := strings.ReplaceAll(f.Message, f.Object.String(), "its "+f.Object.Kind)
			f.Message = fmt.Sprintf("the %s of Cluster %s: %s", part, next.Name, message)
			findings = append(findings, f)
		}
	}
	return findings
}

// objectsOf returns copies of what a rendering has for a part: the owner first, then its templates and any health check.
func objectsOf(rendering preflight.Rendering, part preflight.Part) (objects []*unstructured.Unstructured) {
	name := part.String()
	for _, object := range rendering.Objects {
		if object.Part == name {
			objects = append(objects, object.DeepCopy())
		}
	}
	return objects
}

// asPredecessors gives the objects of a part the random names of its next rendering, also where a patch has copied a name.
// A template whose spec changes gets a name of its own, since the topology controller rotates it, and that is a rollout.
func asPredecessors(before, after []*unstructured.Unstructured) []*unstructured.Unstructured {
	kind := capi.KindOf(after[0])
	refs := []kinds.Path{kind.InfrastructureRefIn(after[0].Object), kind.BootstrapRef}
	var names []string
	for _, ref := range refs {
		if old := graph.ReferenceAt(before[0], ref).Target.Name; old != "" {
			names = append(names, old, graph.ReferenceAt(after[0], ref).Target.Name)
		}
	}
	renamer := strings.NewReplacer(append(names, before[0].GetName(), after[0].GetName())...)
	for _, object := range before {
		encoded, _ := object.MarshalJSON() // It was decoded from JSON, and a name needs no escaping.
		_ = object.UnmarshalJSON([]byte(renamer.Replace(string(encoded))))
	}
	for _, ref := range refs {
		isTemplate := func(object *unstructured.Unstructured) bool {
			return graph.KeyOf(object) == graph.ReferenceAt(after[0], ref).Target
		}
		old, next := slices.IndexFunc(before, isTemplate), slices.IndexFunc(after, isTemplate)
		if old >= 0 && next >= 0 && !reflect.DeepEqual(before[old].Object["spec"], after[next].Object["spec"]) {
			before[old].SetName(before[old].GetName() + "-replaced")
			graph.ValueAt[map[string]any](before[0], ref)["name"] = before[old].GetName()
		}
	}
	return before
}

// takeState gives a rendered owner the status of the live one, and its replicas unless the topology sets them. Live may be nil.
func takeState(rendered, live *unstructured.Unstructured) {
	kind := capi.KindOf(rendered)
	if live == nil || kind == nil {
		return
	}
	rendered.Object["status"] = live.Object["status"]
	if kind.Replicas.In(rendered.Object) == nil {
		_ = unstructured.SetNestedField(rendered.Object, plan.Replicas(live), kind.Replicas.Names()...) // An owner has a spec.
	}
}

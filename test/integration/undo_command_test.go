package integration

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

const tierLabel = "node.cluster.x-k8s.io/tier"

func tierOf(owner *unstructured.Unstructured) string {
	return capi.String(owner, append(capi.KindOf(owner).MachineTemplate.Names(), "metadata", "labels", tierLabel)...)
}

func kcpTier(value string) string {
	return fmt.Sprintf(`spec: {machineTemplate: {metadata: {labels: {%s: %s}}}}`, tierLabel, value)
}

func TestAnUndoIsANewRevisionSoASecondOneGoesBackAgain(t *testing.T) {
	s := parallel(t)
	s.given(workers())
	s.edit(md, both(because("X"), tier("good"))).allowed()
	s.edit(md, both(because("Y"), tier("bad"))).allowed()
	out := s.golden("undo")

	out.plugin("undo md/shop-workers")
	assert.Equal(t, "good", tierOf(s.get(md)))
	entry := s.history(md).Revisions[0]
	assert.Equal(t, []any{int64(4), lab.AdminUser, "undo md/shop-workers from revision 3 to 2"},
		[]any{entry.Revision, entry.User, entry.Cause})

	out.plugin("undo md shop-workers")
	assert.Equal(t, "bad", tierOf(s.get(md)))
	out.plugin("undo md/shop-workers --to-revision=3")
	assert.Len(t, s.revisions(md), 5)
}

func TestADryRunStoresNothingAndPrintsWhatToCommit(t *testing.T) {
	s := parallel(t)
	s.given(workers().without(md))
	s.kubectl(shop().with(md, `metadata: {labels: {team: shop, kustomize.toolkit.fluxcd.io/name: fleet}}`).only(md), "apply").exits(0)
	s.edit(md, tier("batch")).allowed()

	out := s.golden("undo-dry-run")
	for _, flag := range []string{"--dry-run", "--dry-run=client -o json", "--dry-run=server"} {
		out.plugin("undo md/shop-workers " + flag)
	}
	manifest := out.plugin("undo md/shop-workers --dry-run -o yaml").stdout
	assert.Equal(t, "batch", tierOf(s.get(md)))
	assert.Len(t, s.revisions(md), 2)

	s.kubectl(verbatim(manifest), "apply").exits(0)
	assert.Equal(t, "web", tierOf(s.get(md)))
	assert.Equal(t, "undo md/shop-workers from revision 2 to 1", s.history(md).Revisions[0].Cause)

	s.plugin("undo md/shop-workers --dry-run=none").exits(0)
	assert.Equal(t, "batch", tierOf(s.get(md)))
}

func TestClusterAPIAdmitsTheDowngradeThatAnUndoIsAllowed(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(kcpTemplate, kcp))
	s.edit(kcp, `spec: {version: v1.34.4, machineTemplate: {spec: {deletion: {nodeDrainTimeoutSeconds: 60}}}}`).allowed()

	s.plugin("undo kcp/shop-cp --allow-downgrade").exits(0)
	assert.Empty(t, must(s.history(kcp).Between(3, 1)).Changes)
}

func TestAFieldThatOurTypesLackSurvivesAnUndo(t *testing.T) {
	s := alone(t)
	s.givenNewerCAPI()
	s.given(workers().with(md, future("a")))
	field := func() string { return capi.String(s.get(md), "spec", "template", "spec", "future") }

	s.edit(md, future("b")).allowed()
	s.edit(md, tier("batch")).allowed()
	s.plugin("undo md/shop-workers").exits(0)
	assert.Equal(t, "b", field())
	s.plugin("undo md/shop-workers --to-revision=1").exits(0, "+      future: a")
	assert.Equal(t, "a", field())
}

func TestAWriteBetweenTheReadAndTheUndoIsNeverLost(t *testing.T) {
	s := parallel(t)
	s.given(workers())
	s.edit(md, tier("batch")).allowed()
	// The plugin's probe comes after its read and before its write.
	var meanwhile atomic.Pointer[string]
	s.webhook(hook{resources: "machines", handle: func(_ context.Context, r admission.Request) admission.Response {
		if r.UserInfo.Username == lab.AdminUser {
			if err := s.edit(md, *meanwhile.Load()).err; err != nil {
				return admission.Denied(err.Error())
			}
		}
		return admission.Allowed("")
	}})

	meanwhile.Store(new(tier("gpu")))
	s.plugin("undo md/shop-workers").exits(1, "has been changed in the meantime, so nothing was written")
	assert.Equal(t, "gpu", tierOf(s.get(md)))

	meanwhile.Store(new(annotated("note", "kept")))
	s.plugin("undo md/shop-workers").exits(0)
	assert.Equal(t, "batch", tierOf(s.get(md)))
	assert.Equal(t, "kept", s.get(md).GetAnnotations()["note"])
}

func TestAnUndoOutlastsAControllerThatKeepsWritingTheStatus(t *testing.T) {
	s := parallel(t)
	s.given(workers())
	s.edit(md, tier("batch")).allowed()
	const lost = 20
	var tries atomic.Int32
	overtake := func(ctx context.Context, r admission.Request) admission.Response {
		if r.UserInfo.Username == lab.AdminUser && !*r.DryRun && tries.Add(1) <= lost {
			status := mergePatch(fmt.Sprintf(`status: {selector: try=%d}`, tries.Load()))
			if err := env.Client.Status().Patch(ctx, s.object(md), status); err != nil {
				return admission.Denied(err.Error())
			}
		}
		return admission.Allowed("")
	}
	s.webhook(hook{resources: "machinedeployments", operations: "CREATE, UPDATE", handle: overtake})

	s.plugin("undo md/shop-workers").exits(0, "rolled back")
	assert.Greater(t, tries.Load(), int32(lost))
}

// grant gives a user one right in the sandbox.
func (s *sandbox) grant(user, verb, group, resource string) {
	s.t.Helper()
	s.given(parse(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s},
  rules: [{verbs: [%[3]s], apiGroups: [%[4]s], resources: [%[5]s]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s},
  roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: User, name: %[2]s}]}
`, unique("role"), user, verb, group, resource)))
	s.eventually("the right holds", func(c *assert.CollectT) {
		require.Zero(c, s.kubectl(nil, "auth", "can-i", verb, resource+"."+group, "--as", user).code)
	})
}

func TestAnUndoNeedsOnlyGetAndPatch(t *testing.T) {
	s := parallel(t)
	s.givenDespite(append(workers().with(md, unbilledMD), copyOf(mdTemplate, "b")))
	s.edit(md, `spec: {template: {metadata: {labels: {cost-center: shop}}}}`).allowed()
	s.edit(md, pointMD("b")).allowed()
	out := s.golden("undo-rights")

	s.grant("oncall", "get", md.kind.Group, "machinedeployments")
	s.plugin("history md/shop-workers --as oncall").exits(0, "Rollout")
	s.plugin("undo md/shop-workers --as oncall").exits(1, `User "oncall" cannot patch`)

	s.grant("oncall", "patch", md.kind.Group, "machinedeployments")
	out.plugin("undo md/shop-workers --as oncall")
	assert.Equal(t, "oncall", s.history(md).Revisions[0].User)
	s.plugin("undo md/shop-workers --as oncall --to-revision=1 --dry-run=server").
		exits(1, "preflight.capiguard.io", "cost-center must not be none")
	out.plugin("undo md/shop-workers --as oncall --to-revision=1 --force")

	s.remove(mdTemplate.named("b"))
	s.grant("oncall", "get", mdTemplate.kind.Group, "awsmachinetemplates")
	out.plugin("undo md/shop-workers --as oncall --to-revision=3")
}

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestOnlyForceUndoesToMachinesThatAreDenied(t *testing.T) {
	s := parallel(t)
	s.givenDespite(workers().with(md, unbilledMD))
	s.edit(md, `spec: {template: {metadata: {labels: {cost-center: shop}}}}`).allowed()
	out := s.golden("undo-force")

	out.plugin("undo md/shop-workers")
	out.plugin("undo md/shop-workers --force")
	assert.Equal(t, "none", capi.String(s.get(md), "spec", "template", "metadata", "labels", "cost-center"))

	s.edit(md, `spec: {template: {metadata: {labels: {cost-center: shop}}}}`).allowed()
	s.edit(md, unbilledMD).refused("cost-center must not be none")
}

func TestAnUndoWarnsOfATemplateThatIsNotAsItWas(t *testing.T) {
	past := parallel(t)
	past.given(shop().only(md))
	past.edit(md, pointMD("b")).allowed()

	s := alone(t)
	s.given(manifests{shop().get(mdTemplate), copyOf(mdTemplate, "b"), shop().get(configTemplate), past.backdated(md, 2, 1)})
	s.plugin("undo md/shop-workers").exits(0, "Warning: AWSMachineTemplate shop-workers was recreated after revision 1")

	s.edit(md, tier("batch")).allowed()
	assert.Empty(t, s.plugin("undo md/shop-workers --dry-run").exits(0).stderr, "the templates are older than revision 3")
	s.edit(configTemplate, `spec: {template: {spec: {preKubeadmCommands: [date]}}}`).allowed()
	s.plugin("undo md/shop-workers --dry-run").exits(0, "Warning: KubeadmConfigTemplate shop-workers was edited after revision 3")
}

func TestAnUndoAllowsWhatTheServersFlagsAllow(t *testing.T) {
	long(t)
	s := alone(t)
	s.givenDespite(workers().with(md, unbilledMD))
	s.edit(md, `spec: {template: {metadata: {labels: {cost-center: shop}}}}`).allowed()
	for flag, words := range map[string]string{"--preflight=warn": "is warn on the server",
		"--ignore-denials-from=no-unbilled-machines": "refusals are ignored"} {
		t.Run(flag, func(t *testing.T) {
			s := &sandbox{t: t, ns: s.ns}
			s.restartServerWith(flag)
			s.plugin("undo md/shop-workers --dry-run=server").exits(0, words)
		})
	}
}

func TestAPauseInAPoolsSpecLetsAnUndoInPlaceThrough(t *testing.T) {
	s := parallel(t)
	s.given(shop().without(kcp).templatesFirst())
	setHasTier := func(want string) {
		s.eventually("the MachineSet has the tier "+want, func(c *assert.CollectT) {
			sets := s.list(capi.MachineSet)
			require.Len(c, sets, 1)
			assert.Equal(c, want, capi.String(&sets[0], "spec", "template", "metadata", "labels", tierLabel))
		})
	}
	s.edit(md, tier("batch")).allowed()
	setHasTier("batch")
	s.edit(md, `spec: {paused: true}`).allowed()

	s.plugin("undo md/shop-workers").exits(0, "spec.paused holds back only rollouts")
	setHasTier("web")
}

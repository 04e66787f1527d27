package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
)

// applier sends a whole file, as a tool does for each commit, with its force option on.
type applier func(s *sandbox, file manifests) run

func flux(binary string) applier {
	return func(s *sandbox, file manifests) run {
		cmd := s.command(binary, "--kubeconfig", env.Kubeconfig(), "--namespace", s.ns, "--force")
		cmd.Stdin = strings.NewReader(file.String())
		return s.run(cmd)
	}
}

func forcedApply(s *sandbox, file manifests) run { return s.kubectl(file, "apply", "--force") }

// The test runs alone only while it builds.
func TestForcedAppliers(t *testing.T) {
	long(t)
	withFlux := flux(must(env.Flux(t.Context())))
	t.Parallel()

	t.Run("Flux finds no drift in ten applies", func(t *testing.T) {
		s := parallel(t)
		file := shop()
		withFlux(s, file).exits(0, "created")
		withFlux(s, file.with(md, tier("batch"))).exits(0, "MachineDeployment/"+s.ns+"/shop-workers configured")
		s.await(cluster, admissible, "True", "Admitted")
		// CAPI's controllers label what they adopt, which Flux may take for drift if it falls between two of its reads.
		s.eventually("the control plane has a Machine", func(c *assert.CollectT) { assert.NotEmpty(c, s.list(capi.Machine)) })
		for range 10 {
			applied := withFlux(s, file.with(md, tier("batch"))).exits(0)
			assert.Equal(t, len(file), strings.Count(applied.stdout, " unchanged"), applied.stdout)
		}
		assert.Equal(t, []string{"2 InPlace", "1 Initial"}, s.revisions(md))
		assert.Equal(t, "kustomize-controller", s.history(md).Revisions[0].Manager)
	})

	for tool, apply := range map[string]applier{"Flux": withFlux, "kubectl": forcedApply} {
		t.Run("after each bad commit, a revert and a correction land with "+tool, func(t *testing.T) {
			s := parallel(t)
			apply(s, shop()).exits(0)
			s.eventually("the control plane has a Machine", func(c *assert.CollectT) { assert.NotEmpty(c, s.list(capi.Machine)) })
			for _, commit := range commits() {
				t.Log(commit.name)
				s.survives(apply, commit, shop())
				s.survives(apply, commit, commit.corrected)
				apply(s, shop()).exits(0)
			}
		})
	}
}

// commit is a faulty change to the example, and one way to put it right.
type commit struct {
	name           string
	bad, corrected manifests
	// words are in the refusal.
	words string
	// mayLand is for a template that the control plane may need by the time it arrives.
	mayLand bool
}

func commits() []commit {
	const otherKey, goodUser = `spec: {template: {spec: {sshKeyName: break-glass}}}`,
		`spec: {template: {spec: {users: [{name: ops, sshAuthorizedKeys: ["ssh-ed25519 AAAA"]}]}}}`
	newConfig := func(patch string) manifests {
		return append(shop().with(md, `spec: {template: {spec: {bootstrap: {configRef: {name: next}}}}}`),
			copyOf(configTemplate, "next", patch)).templatesFirst()
	}
	newMachines := func(patch string) manifests {
		return append(shop().with(kcp, pointKCP("next")), copyOf(kcpTemplate, "next", patch)).templatesFirst()
	}
	return []commit{
		{"the control plane's template, which force replaces", shop().with(kcpTemplate, badKey),
			shop().with(kcpTemplate, otherKey), "sshKeyName", true},
		{"a pool's template, which force replaces", shop().with(mdTemplate, badKey), shop().with(mdTemplate, otherKey), "sshKeyName", false},
		{"a config template, in place", shop().with(configTemplate, badUser), shop().with(configTemplate, goodUser), "ssh-ed25519", false},
		{"a new config template", newConfig(badUser), newConfig(goodUser), "ssh-ed25519", false},
		{"a new template for the control plane", newMachines(badKey), newMachines(otherKey), "sshKeyName", true},
		{"the control plane itself", shop().with(kcp, unbilledKCP), shop().with(kcp, kcpTier("system")), "cost-center", false},
	}
}

// survives applies a bad commit, and then the file that mends it.
func (s *sandbox) survives(apply applier, c commit, mended manifests) {
	controlPlane, pool := s.get(kcp).GetUID(), s.get(md).GetUID()
	if applied := apply(s, c.bad); applied.code == 0 && c.mayLand {
		assert.Contains(s.t, s.await(kcp, admissible, "False", "InfrastructureDenied").Message, c.words)
	} else {
		applied.exits(1, "capiguard.io", c.words)
	}
	for owner, uid := range map[id]string{kcp: string(controlPlane), md: string(pool)} {
		stored := s.get(owner)
		require.EqualValues(s.t, uid, stored.GetUID(), "%s was replaced", owner.name)
		require.Nil(s.t, stored.GetDeletionTimestamp(), "%s is being deleted", owner.name)
	}
	s.get(kcpTemplate.named(capi.InfrastructureRef(s.get(kcp)).Name))

	apply(s, mended).exits(0)
	s.await(kcp, admissible, "True", "Admitted")
	s.await(md, admissible, "True", "Admitted")
}

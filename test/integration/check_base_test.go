package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pullRequest checks a repository whose main holds before, and whose work tree holds after.
func (s *sandbox) pullRequest(before, after manifests, args ...string) run {
	s.t.Helper()
	return s.changeOfFiles(repository{"fleet.yaml": before.String()}, repository{"fleet.yaml": after.String()}, append(args, "-f", ".")...)
}

// repository has the contents of files, by path.
type repository map[string]string

// changeOfFiles checks a repository whose main holds before, with edits in its work tree. An empty edit deletes the file.
func (s *sandbox) changeOfFiles(before, edits repository, args ...string) run {
	s.t.Helper()
	dir := s.t.TempDir()
	s.writeFiles(dir, before)
	for _, command := range []string{"init -b main", "add .", "-c user.name=test -c user.email=test@example.com commit -m fleet"} {
		cmd := s.command("git", strings.Fields(command)...)
		cmd.Dir, cmd.Env = dir, append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull)
		s.run(cmd).exits(0)
	}
	s.writeFiles(dir, edits)
	for name, content := range edits {
		if content == "" {
			require.NoError(s.t, os.Remove(filepath.Join(dir, name)))
		}
	}
	cmd := s.checkCommand(append(args, "--base", "main")...)
	cmd.Dir = dir
	return s.run(cmd)
}

func TestCheckWithABaseJudgesOnlyTheClustersThatAChangeReaches(t *testing.T) {
	s := parallel(t)
	// The other cluster is broken, and shares the pools' bootstrap template.
	other := parse(strings.ReplaceAll(shop().with(mdTemplate, badKey).without(configTemplate).String(), "shop", "other")).
		with(md.named("other-workers"), `spec: {template: {spec: {bootstrap: {configRef: {name: shop-workers}}}}}`)
	fleet := append(shop(), other...)
	s.givenDespite(fleet)
	requests := s.relay()

	s.pullRequest(fleet, fleet, requests.flag).exits(0, "Skipped 2 clusters that the change does not reach", "Nothing was checked.")
	assert.Zero(t, requests.count("dryRun"))

	scaled := fleet.with(md, `spec: {replicas: 5}`)
	s.pullRequest(fleet, scaled).exits(0, "scales from 2 to 5", "Skipped 1 cluster that the change does not reach: "+s.ns+"/other",
		"Checked 2 objects")
	s.check(scaled).exits(1, "sshKeyName must be one of")

	edited := fleet.with(configTemplate, `spec: {template: {spec: {preKubeadmCommands: ["true"]}}}`)
	assert.NotContains(t, s.pullRequest(fleet, edited).exits(1, "sshKeyName must be one of").stdout, "does not reach")
}

func TestCheckWithABaseReachesTheClustersOfAClassOnlyThroughTheClass(t *testing.T) {
	s := parallel(t)
	depot, machines := cluster.named("depot"), mdTemplate.named("standard-machine")
	files := topology().with(machines, `spec: {template: {spec: {sshKeyName: ops}}}`)
	s.givenDespite(append(files, patched(files.get(depot), `metadata: {name: only-live}`, pausedCluster)))

	r := s.pullRequest(files, files.with(depot, `spec: {topology: {variables: [{name: diskThroughput, value: 50}]}}`)).
		exits(1, "throughput must be between")
	assert.NotContains(t, r.stdout, "only-live")

	s.pullRequest(files, files.with(machines, badKey)).
		exits(1, "Cluster "+s.ns+"/depot", "Cluster "+s.ns+"/only-live", "sshKeyName must be one of")
}

func TestCheckWithABaseCountsWhatIsGoneAsDeleted(t *testing.T) {
	s := parallel(t)
	s.given(shop())

	s.pullRequest(shop(), shop().without(kcpTemplate), "-o", "json").exits(1, `"reason": "TemplateInUse"`)
	s.pullRequest(shop(), shop().without(kcpTemplate), "--prune=false").exits(0, "will not be pruned: AWSMachineTemplate "+s.ns+"/shop-cp")

	noPool := shop().without(md, mdTemplate, configTemplate)
	s.pullRequest(shop(), noPool).exits(0, "MachineDeployment "+s.ns+"/shop-workers: delete")
	s.pullRequest(shop(), noPool, "--fail-on=rollout,delete").exits(1, "--fail-on=delete is set")
	s.pullRequest(shop(), nil, "--fail-on=delete").exits(1, "Cluster "+s.ns+"/shop: delete")

	s.edit(kcpTemplate, `metadata: {annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}}`).allowed()
	s.pullRequest(shop(), shop().without(kcpTemplate)).exits(0, "will not be pruned")
}

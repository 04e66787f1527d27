package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnUndoNamesTheMachinePoolThatItRemovesAndAsks(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	file := topology().with(depot, pausedCluster).with(class, `spec: {workers: {machinePools: [{class: spot,
		bootstrap: {templateRef: `+classWorkers.reference()+`}, infrastructure: {templateRef: `+classMachines.reference()+`}}]}}`)
	s.given(file.without(depot))
	s.await(class, "VariablesReady", "True", "VariablesReady")
	s.given(file.only(depot))
	then := s.mark()
	s.edit(depot, `spec: {topology: {workers: {machinePools: [{class: spot, name: cheap, replicas: 3}]}}}`).allowed()
	s.given(machinePoolOf("depot").with(spotPool, `metadata: {labels: {topology.cluster.x-k8s.io/pool-name: cheap}}`))
	answering := func(answer, flags string) run {
		keyboard, terminal := openTerminal(t)
		defer terminal.Close()
		must(keyboard.WriteString(answer + "\n"))
		cmd := s.command(env.Kubectl(), strings.Fields("capiguard undo cluster/depot -n "+s.ns+" "+flags)...)
		cmd.Stdin = terminal
		return s.run(cmd)
	}

	blind := " --as " + s.grantAllBut("list", "machinepools")
	for _, flags := range []string{"--to-time " + then, "--to-revision=1", "--to-revision=1" + blind} {
		answering("n", flags).exits(1, "deletes cheap and its 3 Machines", "and delete 3? [y/N]", "nothing was written")
	}
	require.Contains(t, s.specs()["cluster/depot"], "cheap")
	answering("n", "--to-revision=1 --yes").exits(0, "rolled back")
	assert.NotContains(t, s.specs()["cluster/depot"], "cheap")

	s.edit(depot, pools(`{class: general, name: pool-a}`, `{class: general, name: added}`)).allowed()
	answering("n", "--to-revision=1 --as "+s.grantAllBut("list", "machinedeployments")).
		exits(1, "deletes added and its Machines, which could not be counted", "[y/N]", "nothing was written")
}

package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
)

// machineTiers has each Machine's label for its tier, by its UID.
func (s *sandbox) machineTiers() map[types.UID]string {
	machines := map[types.UID]string{}
	for _, machine := range s.list(capi.Machine) {
		machines[machine.GetUID()] = machine.GetLabels()["node.cluster.x-k8s.io/tier"]
	}
	return machines
}

// carriesOut checks a change, applies it, and compares the plan's totals with what becomes of the Machines.
func (s *sandbox) carriesOut(name string, before, after manifests, want report.Counts, words ...string) {
	s.t.Helper()
	plan := s.pullRequest(before, after, "-o", "json").exits(0).report().Plan
	require.NotNil(s.t, plan)
	assert.Equal(s.t, want, plan.Machines)
	s.pullRequest(before, after).exits(0, append(words, plan.String())...)

	old := s.machineTiers()
	s.kubectl(after.templatesFirst(), "apply").exits(0)
	for _, object := range before {
		if gone := (id{object.GroupVersionKind(), object.GetName()}); !slices.ContainsFunc(after, gone.is) {
			s.remove(gone)
		}
	}
	s.plugin("status cluster/" + name + " --wait --timeout=" + patience.String()).exits(0)
	s.eventually("the Machines are as planned", func(c *assert.CollectT) {
		var added, removed, changed int
		now := s.machineTiers()
		for uid, tier := range now {
			if was, existed := old[uid]; !existed {
				added++
			} else if was != tier {
				changed++
			}
		}
		removed = len(old) + added - len(now)
		assert.Equal(c, [3]int{want.Create + want.Replace, want.Delete + want.Replace, want.InPlace}, [3]int{added, removed, changed},
			"added, removed, changed")
	})
}

func TestThePlanOfAClassicClusterIsWhatClusterAPIThenDoes(t *testing.T) {
	long(t)
	s := parallel(t)
	var file manifests
	step := func(name string, next manifests, want report.Counts, words ...string) {
		s.stage(name, func(s *sandbox) { s.carriesOut("shop", file, next, want, words...) })
		file = next
	}
	step("a new cluster", living().with(kcp, replicas(1)), report.Counts{Create: 3}, "is created, with 2 Machines")
	step("a label", file.with(md, tier("batch")), report.Counts{InPlace: 2}, `"web" -> "batch"`, "(on 2 Machines)")
	step("a dropped replicas", file.with(md, `spec: {replicas: null}`), report.Counts{Delete: 1}, "scales from 2 to 1")
	step("a new template and a scale-up", append(file.with(md, pointMD("larger"), replicas(2)),
		copyOf(mdTemplate, "larger", `spec: {template: {spec: {instanceType: m6i.2xlarge}}}`)),
		report.Counts{Create: 1, Replace: 1}, `AWSMachineTemplate spec.instanceType: "m6i.xlarge" -> "m6i.2xlarge"`)

	paused := file.with(cluster, pausedCluster).with(md, replicas(5))
	s.pullRequest(file, paused).exits(0, "nothing will happen yet, since Cluster shop is paused", "Plan: 0 Machines to create", "3 paused")

	step("a removed pool", file.without(md), report.Counts{Delete: 2}, "deletes shop-workers and its 2 Machines")
}

func TestThePlanOfATopologyIsWhatClusterAPIThenDoes(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	var file manifests
	step := func(name string, next manifests, want report.Counts, words ...string) {
		s.stage(name, func(s *sandbox) { s.carriesOut("depot", file, next, want, words...) })
		file = next
	}
	pool := func(name, fields string) string { return `{class: general, name: ` + name + `, ` + fields + `}` }
	const batch = `metadata: {labels: {node.cluster.x-k8s.io/tier: batch}}`
	step("a new cluster", livingTopology(), report.Counts{Create: 2})
	step("a label and a new pool", file.with(depot, pools(pool("pool-a", "replicas: 1, "+batch), pool("pool-b", "replicas: 2"))),
		report.Counts{Create: 2, InPlace: 1})
	step("a variable of one pool, and a dropped replicas", file.with(depot, pools(
		pool("pool-a", "replicas: 1, variables: {overrides: [{name: diskThroughput, value: 300}]}, "+batch), pool("pool-b", ""),
	)), report.Counts{Replace: 1, Delete: 1}, "spec.rootVolume.throughput: 250 -> 300", "scales from 2 to 1")
	step("a removed pool", file.with(depot, pools(pool("pool-b", ""))), report.Counts{Delete: 1}, "deletes pool-a and its 1 Machine")
}

// livingTopology is the example with what the lab needs to bring it to life.
func livingTopology() manifests {
	return topology().with(depot, `metadata: {labels: {lab.capiguard.io/run: "true"}}`).
		with(classKCP, `spec: {template: {spec: {kubeadmConfigSpec: `+externalEtcd+`}}}`)
}

package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/capi"
)

var spotPool = id{capi.MachinePool, "spot"}

// machinePoolOf is a MachinePool of three in a Cluster, with its infrastructure.
func machinePoolOf(clusterName string) manifests {
	return parse(`{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {name: spot},
  spec: {minSize: 1, maxSize: 3, awsLaunchTemplate: {}}}
---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {name: spot}, spec: {clusterName: ` + clusterName + `, replicas: 3,
  template: {spec: {clusterName: ` + clusterName + `, version: v1.34.3, bootstrap: {dataSecretName: spot},
    infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool, name: spot}}}}}`)
}

func TestCheckPlansTheMachinesThatAMachinePoolLoses(t *testing.T) {
	s := parallel(t)
	file := slices.Concat(shop().templatesFirst(), machinePoolOf("shop"))
	s.given(file)

	s.check(file.with(spotPool, replicas(1))).exits(0, "MachinePool "+s.ns+"/spot: scales from 3 to 1\n", "2 to delete;")
	s.pullRequest(file, file.without(spotPool)).exits(0, "MachinePool "+s.ns+"/spot: deletes spot and its 3 Machines")
	assert.Contains(t, s.pullRequest(shop(), nil).stdout, "deletes spot and its 3 Machines", "it goes with its Cluster")
}

func TestCheckNamesAMachinePoolThatLeavesATopology(t *testing.T) {
	s := parallel(t)
	listing := func(entries string) string { return `spec: {topology: {workers: {machinePools: ` + entries + `}}}` }
	file := topology().with(depot, pausedCluster, listing(`[{class: spot, name: cheap, replicas: 2}]`)).
		with(class, `spec: {workers: {machinePools: [{class: spot,
  bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: standard-worker}},
  infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, name: standard-machine}}}]}}`)
	s.withoutHouseRules().kubectl(file.without(depot), "apply").exits(0)
	s.await(class, "VariablesReady", "True", "VariablesReady")
	s.kubectl(file.only(depot), "apply").exits(0)
	s.given(machinePoolOf("depot").with(spotPool, `metadata: {labels: {topology.cluster.x-k8s.io/pool-name: cheap}}`))

	s.check(file.with(depot, listing("null"))).exits(0, "/depot (MachinePool cheap): deletes cheap and its 3 Machines")
	s.check(file.with(depot, listing(`[{class: spot, name: cheap, replicas: 0}]`))).exits(0, "(MachinePool cheap): scales from 3 to 0")
}

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckNamesAnUnknownFieldOfALiveObject(t *testing.T) {
	s := parallel(t)
	file := shop().with(cluster, pausedCluster)
	s.kubectl(file, "apply").exits(0)

	edited := file.with(kcp, `spec: {rolloutBefore: {certificatesExpiryDays: 21}}`).
		with(awsCluster, `spec: {regoin: a}`).with(md, `metadata: {lables: {a: b}}`, `spec: {minReadySeconds: 5}`)
	r := s.check(edited).exits(1,
		atLineOf(edited, "rolloutBefore:")+`the API server would refuse it: unknown field "spec.rolloutBefore". `+
			"That is its name in v1beta1; v1beta2 has spec.rollout.before.certificatesExpiryDays\n",
		atLineOf(edited, "regoin:")+`the API server would refuse it: unknown field "spec.regoin"`+"\n",
		atLineOf(edited, "lables:")+`the API server would refuse it: unknown field "metadata.lables"`+"\n",
		"v1beta2 has spec.template.spec.minReadySeconds")
	assert.NotContains(t, r.stdout, "capiguard.io/history")
}

func TestCheckFindsAnOldNameInAFileThatMovesToV1beta2(t *testing.T) {
	s := parallel(t)
	s.given(shop().without(md).with(cluster, pausedCluster))
	s.kubectl(verbatim(`{apiVersion: cluster.x-k8s.io/v1beta1, kind: MachineDeployment, metadata: {name: shop-workers},
  spec: {clusterName: shop, minReadySeconds: 5, selector: {}, template: {spec: {clusterName: shop, bootstrap: {dataSecretName: a},
    infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, name: shop-workers}}}}}`),
		"apply", "--server-side").exits(0)

	s.check(shop().only(md).with(md, `spec: {minReadySeconds: 5}`)).exits(1, `unknown field "spec.minReadySeconds"`)
}

package integration

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/test/lab"
)

func TestTheImageRunsInAContainerAsTheDeploymentSays(t *testing.T) {
	long(t)
	runtime, err := env.NewRuntime(t.Context())
	if errors.Is(err, lab.ErrNoRunc) {
		t.Skip(err)
	}
	require.NoError(t, err)
	image := must(env.BuildImage(t.Context()))
	assert.Equal(t, "65532:65532", image.User)

	s := withoutCapiguard(t)
	s.startCertManager()
	s.givenClass(topology().get(class)).label("house-rules", `"on"`)
	service := s.serviceForPods()
	s.shell("make deploy", "CHECKOUT="+checkoutCalling(t, env.Root, service.Port)).exits(0)
	s.resolveServiceToLoopback()
	s.awaitIssued(installed.Name, 1)

	for name, spec := range map[string]func(*corev1.PodSpec){
		"as it is shipped": func(spec *corev1.PodSpec) {
			assert.Nil(t, spec.SecurityContext.RunAsUser)
			assert.True(t, *spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem)
		},
		"under a UID that OpenShift chose, with a memory limit": func(spec *corev1.PodSpec) {
			spec.SecurityContext.RunAsUser = new(int64(1000680000))
			spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1000M")}
		},
	} {
		t.Log(name)
		podSpec := s.podSpec()
		spec(&podSpec)
		pod := must(env.NewPod(t.Context(), unique(lab.Capiguard+"-container"), podSpec))
		remove, err := runtime.Contain(t.Context(), pod, podSpec, image)
		require.NoError(t, err)
		t.Cleanup(remove)
		s.serve(service, pod)

		s.awaitWebhooks()
		s.edit(canaryWorkers, unbilledMD).refused("cost-center must not be none")
		assert.True(t, s.recorded())
		// A child process renders the class.
		s.create(topology().get(depot), client.DryRunAll).refused("the pool pool-a of Cluster depot", "sshKeyName must be one of")
		pod.Stop()

		log := string(must(os.ReadFile(pod.Log)))
		if podSpec.Containers[0].Resources.Limits == nil {
			assert.NotContains(t, log, "Set GOMEMLIMIT")
		} else {
			assert.Regexp(t, `Set GOMEMLIMIT.*\b(69999|70000)\d{4}\b`, log)
		}
	}
}

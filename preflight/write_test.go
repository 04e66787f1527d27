package preflight_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/preflight"
)

func TestTheAnswerToAWriteIsJudgedAsThatToAClone(t *testing.T) {
	from := func(webhook string, err *apierrors.StatusError) error {
		err.ErrStatus.Message = `admission webhook "` + webhook + `" denied the request: ` + err.ErrStatus.Message
		return err
	}
	saying := func(webhook, words string) error { return from(webhook, apierrors.NewBadRequest(words)) }
	quoting := func(value any) error {
		return from("aws", apierrors.NewInvalid(schema.GroupKind{Kind: "AWSMachineTemplate"}, "large", field.ErrorList{
			field.Invalid(field.NewPath("spec", "template"), value, "it is immutable"),
		}))
	}
	for name, test := range map[string]struct {
		err     error
		verdict preflight.Verdict
		cause   preflight.Cause
		detail  string
	}{
		"no error admits it": {verdict: preflight.Admitted},
		"so does a name that is taken": {err: apierrors.NewAlreadyExists(schema.GroupResource{}, "large"),
			verdict: preflight.Admitted},
		"a webhook's refusal denies it": {saying("aws", "too large"), preflight.Denied, preflight.ByWebhook,
			"too large (webhook aws)"},
		"a refusal of the caller proves nothing": {saying("aws", account+" may not"), preflight.Unchecked, preflight.AboutCaller,
			"of the account that asked"},
		"nor does a look-up that failed": {saying("aws", "failed to get it: connection refused"), preflight.Unchecked,
			preflight.Failed, "could not look something up"},
		"nor does a refusal by our own webhook": {saying("templates.preflight.capiguard.io", "no machines"), preflight.Unchecked,
			preflight.Ignored, "no machines"},
		"a whole object is cut out of the refusal": {quoting(map[string]string{"all": strings.Repeat("x", 5000)}), preflight.Denied,
			preflight.ByWebhook, "spec.template: it is immutable (webhook aws)"},
		"a short value stays in it": {quoting(map[string]int{"size": 1}), preflight.Denied, preflight.ByWebhook,
			`{"size":1}: it is immutable`},
		"an error that is no answer is unchecked": {errors.New("broken"), preflight.Unchecked, preflight.Failed, "broken"},
	} {
		t.Run(name, func(t *testing.T) {
			c := apiServer(answering(test.err))
			got, _ := preflight.NewChecker(c, preflight.Options{Account: account, Timeout: time.Minute}).Try(t.Context(), c,
				preflight.Write{Object: machineTemplate()})
			assert.Equal(t, test.verdict, got.Verdict)
			assert.Equal(t, test.cause, got.Cause)
			assert.Contains(t, got.Detail, test.detail)
		})
	}
}

func TestARenderingTellsWhichOfItsObjectsAChangeReaches(t *testing.T) {
	render := func(edit func(*clusterv1.Topology)) preflight.Rendering {
		topology := withPools(3)
		edit(&topology.Cluster.Spec.Topology)
		rendering, err := renderer(time.Minute).Render(t.Context(), topology)
		require.NoError(t, err)
		return rendering
	}
	changed := func(after, before preflight.Rendering) (titles []string) {
		for _, object := range after.Changed(before) {
			titles = append(titles, object.String())
		}
		return titles
	}
	before := render(func(*clusterv1.Topology) {})

	assert.Equal(t, []string{
		"the AWSCluster of the infrastructure", "the KubeadmControlPlane of the control plane", "the AWSMachineTemplate of the control plane",
		"the MachineDeployment of the pool pool-1", "the AWSMachineTemplate of the pool pool-1", "the KubeadmConfigTemplate of the pool pool-1",
		"the MachineDeployment of the pool pool-a",
	}, changed(before, preflight.Rendering{}), "pool-2 is like pool-1, and pool-a has the same templates")
	assert.Empty(t, changed(render(func(*clusterv1.Topology) {}), before), "the random names do not count")
	assert.Equal(t, []string{"the KubeadmControlPlane of the control plane"},
		changed(render(func(topology *clusterv1.Topology) { topology.ControlPlane.Replicas = new(int32(2)) }), before))
}

package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
)

func TestWhichBootstrapChangeIsBlamedForMissingNodes(t *testing.T) {
	const inline, swap, edit = "spec.kubeadmConfigSpec.files", "spec.template.spec.bootstrap.configRef.name", "spec.template.spec.files"
	type revisions = []*timeline.Revision
	minute := func(n int) time.Time { return time.Date(2026, time.March, 1, 12, n, 0, 0, time.UTC) }
	changed := func(kind schema.GroupVersionKind, field kinds.Path, at int) *timeline.Revision {
		return &timeline.Revision{
			Object: &timeline.Object{Unstructured: capi.New(kind)},
			Entry:  history.Entry{Time: minute(at)}, Changes: []history.Change{{Path: field.Names()}},
		}
	}
	md, kcp := kinds.MachineDeployment.GroupVersionKind, kinds.KubeadmControlPlane.GroupVersionKind
	template := bootstrapv1.GroupVersion.WithKind("KubeadmConfigTemplate")
	joined := clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(minute(10))}}
	joined.Status.NodeRef.Name = "node"
	for name, test := range map[string]struct {
		revisions revisions
		want      string
	}{
		"an inline configuration was edited":      {revisions{changed(kcp, inline, 20)}, inline},
		"a template was swapped":                  {revisions{changed(template, edit, 15), changed(md, swap, 20)}, swap},
		"a template was edited in place":          {revisions{changed(template, edit, 15), changed(md, swap, 5)}, edit},
		"another field is not blamed":             {revisions{changed(md, "spec.template.spec.minReadySeconds", 20)}, ""},
		"nor is a change with which a Node came":  {revisions{changed(md, swap, 5)}, ""},
		"nor is anything once a cure is in place": {revisions{changed(template, edit, 15), changed(template, edit, 25)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, field := untriedBootstrapChange(test.revisions, []clusterv1.Machine{joined}, minute(20))
			assert.Equal(t, test.want, field)
		})
	}
}

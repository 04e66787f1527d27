package status

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
)

// A class with external patches cannot be rendered, so the times alone decide.
func TestTheTimesOfTheWritesTellALag(t *testing.T) {
	const old = 24 * time.Hour
	for _, c := range []struct {
		name string
		// These are the ages of the latest writes to each object.
		class, template, cluster time.Duration
		lags                     string
		isRendered               bool
	}{
		{"nothing was edited since the Cluster was made", old, old, 0, "", false},
		{"a template was edited, and the Cluster not written since", old, time.Minute, time.Hour, "atemplate/used", true},
		{"the Cluster has only just been written", old, time.Minute, time.Second, "atemplate/used", true},
		{"the Cluster was written a while ago", old, time.Minute, 30 * time.Second, "", true},
		{"the Cluster was written long ago", old, 5 * time.Minute, 4 * time.Minute, "", false},
		{"a resync has come since the edit", old, 20 * time.Minute, time.Hour, "", false},
		{"the class has only just been edited", time.Second, old, time.Hour, "clusterclass/standard", true},
		{"the class was edited long ago", 5 * time.Minute, old, time.Hour, "", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			ago := func(age time.Duration) string { return noon.Add(-age).Format(time.RFC3339) }
			class := decoded[clusterv1.ClusterClass](t, fmt.Sprintf(`metadata: {name: standard, creationTimestamp: %q}, spec: {
				patches: [{name: a, external: {generatePatchesExtension: a}}],
				infrastructure: {templateRef: {apiVersion: example.com/v1, kind: ATemplate, name: used}},
				controlPlane: {templateRef: {apiVersion: example.com/v1, kind: ATemplate, name: of-another-part}}}`, ago(c.class)))
			cluster := decoded[clusterv1.Cluster](t, fmt.Sprintf(`metadata: {creationTimestamp: %q, managedFields: [{time: %q}]},
				spec: {infrastructureRef: {name: network}, topology: {classRef: {name: standard}}}`, ago(old/2), ago(c.cluster)))
			get := func(_ context.Context, _ client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
				if typed, isClass := into.(*clusterv1.ClusterClass); isClass {
					class.DeepCopyInto(typed)
					return nil
				}
				assert.Equal(t, "used", key.Name)
				into.SetName(key.Name)
				into.SetCreationTimestamp(metav1.NewTime(noon.Add(-c.template)))
				return nil
			}
			surveyor := &Surveyor{ServerTime: func() time.Time { return noon }}
			r := &reading{Surveyor: surveyor, client: interceptor.NewClient(nil, interceptor.Funcs{Get: get})}
			j := &clusterJudge{reading: r, cluster: cluster}

			verdict := j.lag(t.Context(), part{Ref: capi.Ref{Name: "network"}})
			if c.lags == "" {
				assert.Zero(t, verdict)
			} else {
				assert.Equal(t, "the latest edit of "+c.lags+" may not have reached it yet", verdict.Cause)
			}
			assert.Equal(t, c.isRendered, j.rendering != nil, "rendered")
		})
	}
}

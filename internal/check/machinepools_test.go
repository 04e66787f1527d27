package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/report"
)

func TestWhatATopologyDoesToAMachinePool(t *testing.T) {
	type entries = []clusterv1.MachinePoolTopology
	spot := func(replicas *int32) entries { return entries{{Name: "spot", Replicas: replicas}} }
	grown := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": int64(7)}}}
	autoscaled := spot(nil)
	autoscaled[0].Metadata.Annotations = map[string]string{clusterv1.AutoscalerMinSizeAnnotation: "1"}
	for name, test := range map[string]struct {
		next   entries
		live   *unstructured.Unstructured
		says   string
		counts report.Counts
	}{
		"it stays":                     {next: spot(new(int32(3))), live: grown},
		"it leaves":                    {says: "deletes spot and its 3 Machines", counts: report.Counts{Delete: 3}},
		"the live pool gives the size": {live: grown, says: "deletes spot and its 7 Machines", counts: report.Counts{Delete: 7}},
		"it goes to zero":              {next: spot(new(int32(0))), says: "scales from 3 to 0", counts: report.Counts{Delete: 3}},
		"it grows":                     {next: spot(new(int32(4))), says: "scales from 3 to 4", counts: report.Counts{Create: 1}},
		"its replicas are dropped":     {next: spot(nil), says: "scales from 3 to 1", counts: report.Counts{Delete: 2}},
		"it is left to the autoscaler": {next: autoscaled},
	} {
		t.Run(name, func(t *testing.T) {
			change := topologyPoolChange(spot(new(int32(3)))[0], test.next, test.live)
			if test.says == "" {
				assert.Nil(t, change)
			} else if assert.NotNil(t, change) {
				assert.Equal(t, test.says, change.String())
				assert.Equal(t, test.counts, change.Counts)
			}
		})
	}
}

package integration

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// Cluster API rotates a template as this test does: it makes the new one, points the owner at it, and deletes the old one.
func TestAHundredTemplateRotationsNeverReadAsBlocked(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(workersInCluster())
	s.await(md, admissible, "True", "Admitted")

	rotating, stop := context.WithCancel(t.Context())
	defer stop()
	var observers sync.WaitGroup
	var surveys atomic.Int32
	for _, command := range []string{"status md/shop-workers --wait --timeout=2s", "status -o=json", "check md/shop-workers"} {
		observers.Go(func() {
			for ; rotating.Err() == nil; surveys.Add(1) {
				assert.NotRegexp(t, "Blocked|does not exist", s.plugin(command).stdout, command)
			}
		})
	}
	changes := must(env.Client.Watch(rotating, capi.NewList(md.kind), client.InNamespace(s.ns)))
	observers.Go(func() {
		for event := range changes.ResultChan() {
			if pool, ok := event.Object.(*unstructured.Unstructured); ok {
				assert.False(t, meta.IsStatusConditionFalse(capi.Conditions(pool), admissible), "%v", capi.Conditions(pool))
			}
		}
	})

	old := mdTemplate
	for i := 0; i < 100 || surveys.Load() < 30; i++ {
		next := mdTemplate.named(fmt.Sprint("rotation-", i))
		s.create(copyOf(mdTemplate, next.name), client.FieldOwner(capi.TopologyManager)).allowed()
		s.edit(md, pointMD(next.name), client.FieldOwner(capi.TopologyManager)).allowed()
		s.remove(old)
		old = next
	}
	stop()
	observers.Wait()
	s.await(md, admissible, "True", "Admitted")
}

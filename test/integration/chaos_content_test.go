package integration

import (
	"encoding/json"
	"slices"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
)

// contentWriter edits a template, a class or a Cluster, and holds its history to the values that were stored.
type contentWriter struct {
	*chaos
	object id
	// field has the value that patch sets.
	field kinds.Path
	patch func(value string) string
	// stored are the values that the object has had, the oldest first.
	stored []any
}

func (c *chaos) newContentWriters() []*contentWriter {
	// The class and the Cluster have nothing else to wait for, and Cluster API leaves a paused Cluster alone.
	c.given(append(topology().with(depot, pausedCluster, mode("off")).with(class, mode("off")), copyOf(configTemplate, "edited", mode("off"))))
	label := func(object id, field kinds.Path) *contentWriter {
		return &contentWriter{chaos: c, object: object, field: field.Child("metadata.labels.turn"), stored: []any{nil},
			patch: func(value string) string {
				patch := "metadata: {labels: {turn: " + value + "}}"
				for _, name := range slices.Backward(field.Names()) {
					patch = name + ": {" + patch + "}"
				}
				return patch
			}}
	}
	return []*contentWriter{
		label(configTemplate.named("edited"), "spec.template"), label(class, "spec.controlPlane"), label(depot, "spec.topology.controlPlane"),
	}
}

func (w *contentWriter) step() {
	epoch := w.epoch.Load()
	written := w.edit(w.object, w.patch(unique("t")))
	calm := w.calmSince(epoch)
	w.writes.Add(1)
	assert.True(w.t, written.err == nil || !calm, "a write to %s failed: %v", w.object.name, written.err)

	var object *unstructured.Unstructured
	if !assert.Eventually(w.t, func() (found bool) {
		var err error
		object, err = w.find(w.object)
		return err == nil
	}, patience, tick/10, "waiting for the API server") {
		return
	}
	if value := w.field.In(object.Object); value != w.stored[len(w.stored)-1] {
		w.stored = append(w.stored, value)
	}
	h, err := history.Read(must(object.MarshalJSON()))
	if !assert.NoError(w.t, err) { //nolint:testifylint // Only the test's own goroutine may stop it.
		return
	}
	// Changes that were missed fall into one revision, so the revisions are the stored values with gaps.
	left := w.stored
	for i, entry := range h.Revisions {
		var fields map[string]any
		err := json.Unmarshal(must(h.At(entry.Revision)), &fields)
		assert.NoError(w.t, err) //nolint:testifylint // Only the test's own goroutine may stop it.
		at := slices.Index(left, w.field.In(fields))
		if !assert.True(w.t, at == len(left)-1 || at >= 0 && i > 0 &&
			h.Revisions[i-1].Unobserved, "revision %d of %s has %v, after %v", entry.Revision, w.object.name, w.field.In(fields), left) {
			return
		}
		left = left[:at]
	}
	if calm {
		assert.False(w.t, h.Revisions[0].Unobserved, "a calm write to %s was missed", w.object.name)
		w.count("recorded on a " + w.object.kind.Kind)
	}
}

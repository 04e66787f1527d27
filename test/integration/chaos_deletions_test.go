package integration

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/tombstone"
)

// createAndDelete is a writer's step. On a busy machine a deletion may pass us by, so no single one has to leave a tombstone.
func (c *chaos) createAndDelete() {
	passing, epoch := configTemplate.named(unique("passing")), c.epoch.Load()
	created := c.create(copyOf(configTemplate, passing.name, mode("off")))
	err := client.IgnoreNotFound(c.delete(passing).err)
	calm := c.calmSince(epoch)
	c.writes.Add(1)
	if err != nil {
		assert.False(c.t, calm, "a deletion failed: %v", err)
		assert.NotContains(c.t, err.Error(), "capiguard")
	} else if created.err == nil {
		c.count("deleted")
	}
}

// deleteSpare is called in the midst of a fault that leaves the API server up.
func (c *chaos) deleteSpare() {
	require.NoError(c.t, c.delete(c.spare).err)
	c.count("deleted during a fault")
}

func (c *chaos) removeTombstoneCRD() {
	c.checkTombstones()
	restore := c.withoutTombstoneCRD()
	c.deleteSpare()
	restore()
}

// checkTombstones sees to it that deletions are recorded, and that nothing else is.
func (c *chaos) checkTombstones() {
	c.awaitRecordedDeletion()
	tombstones := must(tombstone.List(c.t.Context(), env.Client, c.ns))
	stored := c.list(configTemplate.kind)
	for _, t := range tombstones {
		c.count("tombstone")
		assert.Equal(c.t, configTemplate.kind, t.Deleted().GroupVersionKind(), "only templates were deleted")
		for _, template := range stored {
			assert.NotEqual(c.t, template.GetUID(), t.Deleted().GetUID(), "%s was not deleted", template.GetName())
		}
	}
}

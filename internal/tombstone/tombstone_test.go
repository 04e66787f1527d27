package tombstone_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/tombstone"
)

var evening = time.Date(2026, 12, 25, 21, 0, 0, 0, time.UTC)

// stored reads a golden file. Clusters hold such tombstones across upgrades, so it never changes: a new format gets a new file.
func stored(t *testing.T, name string) *unstructured.Unstructured {
	text, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	require.NoError(t, err)
	object := &unstructured.Unstructured{}
	require.NoError(t, object.UnmarshalJSON(text))
	return object
}

func typed(t *testing.T, object *unstructured.Unstructured) *tombstone.Tombstone {
	typed, err := capi.Typed[tombstone.Tombstone](object)
	require.NoError(t, err)
	return typed
}

func asJSON(t *testing.T, value any) []byte {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func TestAStoredTombstoneOpensWhole(t *testing.T) {
	live, kept := stored(t, "template"), typed(t, stored(t, "v1alpha1-tombstone"))
	assert.Equal(t, "ben", kept.Spec.DeletedBy)
	assert.Equal(t, evening, kept.Spec.DeletedAt.UTC())
	deleted := kept.Deleted()
	require.NotNil(t, deleted)
	assert.Equal(t, []any{live.GroupVersionKind(), "shop", "workers", live.GetUID(), live.GetLabels(), "helm"}, []any{
		deleted.GroupVersionKind(), deleted.GetNamespace(), deleted.GetName(), deleted.GetUID(), deleted.GetLabels(),
		deleted.GetManagedFields()[0].Manager,
	})

	h, err := history.ReadRemains(asJSON(t, deleted))
	require.NoError(t, err)
	require.Len(t, h.Revisions, 2)
	first, err := h.At(1)
	require.NoError(t, err)
	assert.Contains(t, string(first), `"format":"ignition"`)

	spec, missing := h.Reveal("spec", deleted.Object["spec"], live.Object)
	assert.Empty(t, missing)
	assert.Equal(t, live.Object["spec"], spec)
}

// The object's history has a salt already, so its seals are the same each time.
func TestATombstoneIsWrittenInTheStoredFormat(t *testing.T) {
	written, err := tombstone.New(stored(t, "template"), "ben", evening)
	require.NoError(t, err)
	text := string(asJSON(t, written))
	assert.JSONEq(t, string(asJSON(t, stored(t, "v1alpha1-tombstone"))), text)
	assert.NotRegexp(t, `hunter2|digest:|last-applied`, text)
}

func TestTheLongestNameOfAnObjectGivesAValidName(t *testing.T) {
	// One of the two is cut right after a dot.
	for _, name := range []string{strings.Repeat("a.", 126) + "a", "b" + strings.Repeat("a.", 125) + "a"} {
		live := stored(t, "template")
		live.SetName(name)
		written, err := tombstone.New(live, "ben", evening)
		require.NoError(t, err)
		assert.Empty(t, validation.IsDNS1123Subdomain(written.GetName()))
		assert.Equal(t, name, typed(t, written).Deleted().GetName())
	}
}

func TestAForgedTombstoneLeadsToNoOtherNamespaceOrKind(t *testing.T) {
	forged := typed(t, stored(t, "v1alpha1-tombstone"))
	forged.Spec.Object["metadata"].(map[string]any)["namespace"] = "kube-system"
	assert.Equal(t, "shop", forged.Deleted().GetNamespace())

	forged.Spec.Object["apiVersion"], forged.Spec.Object["kind"] = "apps/v1", "Deployment"
	assert.Nil(t, forged.Deleted())
}

package timeline_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/timeline"
)

// life is an object that was created at one hour and, unless that is 0, deleted at another.
func life(earlier *timeline.Object, created, deleted int) *timeline.Object {
	o := &timeline.Object{Unstructured: capi.New(capi.HealthCheck), Earlier: earlier}
	o.SetUID(types.UID(fmt.Sprint("of ", created)))
	o.SetCreationTimestamp(metav1.NewTime(hour(created)))
	o.History = &history.History{Revisions: []history.Entry{{Revision: 1, Time: hour(created), Effect: history.Initial}}}
	if deleted > 0 {
		o.Deleted = &timeline.Deletion{Time: hour(deleted)}
	}
	return o
}

func TestANameHadOneObjectAtATime(t *testing.T) {
	object := life(life(life(nil, 2, 4), 6, 8), 8, 0)
	uidOf := func(o *timeline.Object) types.UID {
		if o == nil {
			return "none"
		}
		return o.GetUID()
	}
	for at, want := range map[int]struct{ at, around types.UID }{
		1: {"none", "of 2"}, 2: {"of 2", "of 2"}, 4: {"none", "of 2"}, 5: {"none", "of 6"}, 8: {"of 8", "of 6"}, 9: {"of 8", "of 8"},
	} {
		assert.Equal(t, want.at, uidOf(object.At(hour(at))), "at %d", at)
		assert.Equal(t, want.around, uidOf(object.StateAround(hour(at)).Object), "around %d", at)
	}
}

func TestTemplatesWithSecretsAreComparedAsFarAsTheirValuesAreKnown(t *testing.T) {
	state := func(content string, isDeleted bool) timeline.State {
		object := &unstructured.Unstructured{}
		require.NoError(t, object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "bootstrap.cluster.x-k8s.io/v1beta2",
			"kind": "KubeadmConfigTemplate", "metadata": {"name": "a"}, "spec": {"template": {"spec": {"files": [{"content": %q}]}}}}`, content)))
		if !isDeleted {
			return timeline.Open(object).Present()
		}
		text, err := object.MarshalJSON()
		require.NoError(t, err)
		text, err = history.Remains(text, hour(1))
		require.NoError(t, errors.Join(err, object.UnmarshalJSON(text)))
		h, err := history.ReadRemains(text)
		require.NoError(t, err)
		return timeline.State{Object: &timeline.Object{Unstructured: object, History: h, Deleted: &timeline.Deletion{}}, Revision: 1}
	}
	for name, test := range map[string]struct {
		from, to timeline.State
		differs  bool
	}{
		"a deleted one and a live one with the same secret": {from: state("one", true), to: state("one", false)},
		"the same, the other way round":                     {from: state("one", false), to: state("one", true)},
		"with another secret":                               {from: state("one", true), to: state("two", false), differs: true},
		"two live ones":                                     {from: state("one", false), to: state("two", false), differs: true},
		"two deleted ones, whose seals have their own salt": {from: state("one", true), to: state("one", true)},
	} {
		t.Run(name, func(t *testing.T) {
			from, to, err := timeline.Comparable(test.from, test.to)
			require.NoError(t, err)
			difference, err := capi.Compare(from, to)
			require.NoError(t, err)
			assert.Equal(t, test.differs, len(difference.Changes) > 0)
		})
	}
}

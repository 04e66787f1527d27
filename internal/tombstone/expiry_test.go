package tombstone

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichTombstonesExpire(t *testing.T) {
	type list = []metav1.PartialObjectMetadata
	now, limits := time.Now(), Limits{Age: time.Hour, PerNamespace: 2}
	// aged has one tombstone for each age in minutes.
	aged := func(namespace, kind string, minutes ...int) (all list) {
		for _, age := range minutes {
			all = append(all, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Labels: map[string]string{kindLabel: kind},
				CreationTimestamp: metav1.NewTime(now.Add(-time.Duration(age) * time.Minute)),
			}})
		}
		return all
	}
	const pool, cluster = "MachineDeployment", "Cluster"
	var tenFullNamespaces list
	for i := range 10 {
		tenFullNamespaces = append(tenFullNamespaces, aged(fmt.Sprint("full-", i), pool, 1, 2)...)
	}

	for _, test := range []struct {
		name          string
		kept, expired list
	}{
		{"those within both limits stay", aged("a", pool, 0, 60), nil},
		{"one that is too old goes, a Cluster's too", nil, slices.Concat(aged("a", pool, 61), aged("a", cluster, 62))},
		{"a full namespace loses its oldest", aged("a", pool, 2, 1), aged("a", pool, 4, 3)},
		{"a full namespace leaves another's alone", slices.Concat(aged("a", pool, 1, 2), aged("b", pool, 9)), aged("a", pool, 3)},
		{"a Cluster's outlasts the newer ones of its parts", slices.Concat(aged("a", cluster, 9), aged("a", pool, 1, 2)), aged("a", pool, 3)},
		{"a pool's outlasts the newer ones of Clusters", slices.Concat(aged("a", pool, 9), aged("a", cluster, 1, 2)), aged("a", cluster, 3)},
		{"all namespaces share ten times the limit", slices.Concat(aged("a", cluster, 9), tenFullNamespaces), aged("a", pool, 3)},
	} {
		t.Run(test.name, func(t *testing.T) {
			assert.ElementsMatch(t, test.expired, limits.expired(slices.Concat(test.expired, test.kept), now))
		})
	}
	t.Run("with a limit of 0 none stays", func(t *testing.T) {
		assert.Len(t, Limits{Age: time.Hour}.expired(aged("a", cluster, 0), now), 1)
	})
}

package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/graph"
)

func TestAnyOtherChangeWidensTheScopeOfARule(t *testing.T) {
	s, key := probeScopes{infrastructureOnly: map[graph.Key]bool{}}, graph.Key{}
	markAllClones := func(key graph.Key) { s.markAllClones(key) }
	for name, test := range map[string]struct {
		changes []func(graph.Key)
		want    bool
	}{
		"a timer":                  {nil, false},
		"two rules":                {[]func(graph.Key){s.markInfrastructureOnly, s.markInfrastructureOnly}, true},
		"a rule, and then an edit": {[]func(graph.Key){s.markInfrastructureOnly, markAllClones}, false},
		"an edit, and then a rule": {[]func(graph.Key){markAllClones, s.markInfrastructureOnly}, false},
	} {
		for _, change := range test.changes {
			change(key)
		}
		assert.Equal(t, test.want, s.take(key), name)
		assert.Empty(t, s.infrastructureOnly)
	}
}

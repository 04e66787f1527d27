package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnyOtherChangeWidensTheScopeOfARule(t *testing.T) {
	s, key := probeScopes{infrastructureOnly: map[ownerKey]bool{}}, ownerKey{}
	for name, test := range map[string]struct {
		changes []func(ownerKey)
		want    bool
	}{
		"a timer":                  {nil, false},
		"two rules":                {[]func(ownerKey){s.markInfrastructureOnly, s.markInfrastructureOnly}, true},
		"a rule, and then an edit": {[]func(ownerKey){s.markInfrastructureOnly, s.markAllClones}, false},
		"an edit, and then a rule": {[]func(ownerKey){s.markAllClones, s.markInfrastructureOnly}, false},
	} {
		for _, change := range test.changes {
			change(key)
		}
		assert.Equal(t, test.want, s.take(key), name)
		assert.Empty(t, s.infrastructureOnly)
	}
}

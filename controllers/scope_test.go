package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnyOtherChangeWidensTheScopeOfARule(t *testing.T) {
	s, key := scopes{narrowed: map[ownerKey]bool{}}, ownerKey{}
	for name, test := range map[string]struct {
		changes []func(ownerKey)
		want    bool
	}{
		"a timer":                  {nil, false},
		"two rules":                {[]func(ownerKey){s.narrow, s.narrow}, true},
		"a rule, and then an edit": {[]func(ownerKey){s.narrow, s.widen}, false},
		"an edit, and then a rule": {[]func(ownerKey){s.widen, s.narrow}, false},
	} {
		for _, change := range test.changes {
			change(key)
		}
		assert.Equal(t, test.want, s.take(key), name)
		assert.Empty(t, s.narrowed)
	}
}

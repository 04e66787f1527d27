package compat

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The types and reasons of conditions are exported constants, whose values apidiff compares too.
var goAPI = promise{
	name:   "the public packages and the reasons of conditions",
	broken: incompatibleChanges,
	sabotage: []edit{
		{"preflight/condition.go", `= "MachineDenied"`, `= "MachineRefused"`},
		{"convergence/verdict.go", `= "Scaling"`, `= "Resizing"`},
		{"certs/issue.go", "hosts ...string) error {", "host string) error {\n\thosts := []string{host}"},
		{"internal/server/server.go", "o.issueCertFor...", "o.issueCertFor[0]"},
	},
	noticed: []string{
		`preflight.ReasonMachineDenied: value changed from "MachineDenied" to "MachineRefused"`,
		`convergence.Scaling: value changed from "Scaling" to "Resizing"`,
		"certs.Issue: changed from func(string, time.Duration, ...string) error to func(string, time.Duration, string) error",
	},
}

var publicPackages = []string{"certs", "controllers", "convergence", "history", "preflight", "webhooks"}

func incompatibleChanges(t *testing.T, earlier, later tree) (changes []string) {
	args := []string{"run", "-C", "hack/tools", "./apidiff", string(earlier), string(later)}
	for _, name := range publicPackages {
		args = append(args, module+"/"+name)
	}
	for line := range strings.Lines(checkout(t).run(t, "go", args...)) {
		if change := strings.TrimSpace(line); !betweenInternalTypes.MatchString(change) {
			changes = append(changes, change)
		}
	}
	return changes
}

// betweenInternalTypes matches a field whose type no program outside this module could name, before or after.
var betweenInternalTypes = regexp.MustCompile(`^\w+\.\w+\.\w+: changed from ` + internalType + ` to ` + internalType + `$`)

var internalType = `\*?` + regexp.QuoteMeta(module) + `/internal/[\w/]+\.\w+`

func TestOnlyAFieldThatMovesBetweenInternalTypesIsExcused(t *testing.T) {
	for change, excused := range map[string]bool{
		"webhooks.Options.Cache: changed from *OURS/internal/a.T to *OURS/internal/b/c.U":      true,
		"webhooks.Options.Cache: changed from OURS/internal/a.T to OURS/history.Entry":         false,
		"webhooks.Options.Cache: changed from time.Duration to OURS/internal/a.T":              false,
		"webhooks.Options.Cache: removed":                                                      false,
		"webhooks.Default: changed from OURS/internal/a.T to OURS/internal/b.T":                false,
		"webhooks.Options.Do: changed from func(OURS/internal/a.T) to func(OURS/internal/b.T)": false,
	} {
		assert.Equal(t, excused, betweenInternalTypes.MatchString(strings.ReplaceAll(change, "OURS", module)), change)
	}
}

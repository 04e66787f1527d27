package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBadUsageExitsWith2AndSaysWhatToTypeBeforeAnyRequest(t *testing.T) {
	for line, want := range map[string]string{
		"rollback":        `unknown command "rollback"`,
		"status --colour": "unknown flag: --colour",

		"history":                              "name an object as md/NAME or kcp/NAME or cluster/NAME",
		"history md/a -o name":                 `invalid argument "name" for "-o, --output" flag: use one of json, yaml, wide`,
		"history md/a --revision=-1":           "--revision must be positive",
		"history md/a --revision 1 --since 1h": "--revision goes with none of --since, --until and -A",
		"history md/a -A":                      "give an object or -A, not both",
		"history -A --since tonight":           `invalid argument "tonight" for "--since" flag: give a time such as`,
		"diff md/a 1 --since 1h":               "give revision numbers or --since, not both",

		"diff md/a 1 2 3":  `unexpected argument "3": give at most two revision numbers`,
		"diff md/a 0":      `unexpected argument "0": give at most two revision numbers`,
		"diff md/a latest": `unexpected argument "latest": give at most two revision numbers`,

		"undo cluster/a":                         "a cluster needs --to-time",
		"undo md/a --to-time=1h --to-revision=1": "give --to-revision or --to-time, not both",
		"undo cluster/a --to-time=2999-01-01T00:00:00Z": `invalid argument "2999-01-01T00:00:00Z" for "--to-time" flag: ` +
			`2999-01-01T00:00:00Z is in the future`,
		"undo md/a md/b":             `unexpected argument "md/b": name one object`,
		"undo md/a --to-revision=-1": "--to-revision must be positive",
		"undo md/a --dry-run=maybe":  `invalid argument "maybe" for "--dry-run" flag: use one of none, client, server`,

		"status machine/a":            `cannot use "machine/a": name an object as md/NAME or kcp/NAME or cluster/NAME`,
		"status md/a md/b":            `unexpected argument "md/b": name one object`,
		"status md/a -l a=b":          "give an object or -l, not both",
		"history md/a -l a=b":         "give an object or -l, not both",
		"history -l a=b --revision 1": "--revision needs an object, not -l",
		"status -l a=(":               `invalid argument "a=(" for "-l, --selector" flag`,
		"status md/a -A":              "give an object or -A, not both",
		"status --timeout=1m":         "--timeout needs --wait, and a time that is not negative",
		"status --wait --timeout=-1s": "--timeout needs --wait, and a time that is not negative",
		"status -o name":              `invalid argument "name" for "-o, --output" flag: use one of json, yaml, wide`,
		"status --stall-timeout=1m":   "--stall-timeout needs --wait",

		"check -f - -A":     "give one of: input",
		"check md/a -A":     "give one of: input",
		"check -f - b.yaml": `unexpected argument "b.yaml": give -f before each file`,
		"check -A -o html":  `invalid argument "html" for "-o, --output" flag: use one of text, json, junit`,

		"doctor md/a":  `unknown command "md/a"`,
		"cleanup md/a": `unknown command "md/a"`,

		"history md/a --context missing": `no cluster: `,
		"history \x1b[31m/a":             `cannot use "\x1b[31m/a"`,
	} {
		t.Run(line, func(t *testing.T) {
			got := runOffline(t, strings.Fields(line)...)
			assert.Equal(t, 2, got.code)
			assert.Contains(t, got.stderr, "error: "+want)
			assert.Empty(t, got.stdout)
		})
	}
}

func TestEachCommandHasHelpThatLeavesOutKubectlsFlags(t *testing.T) {
	for _, command := range []string{"check", "cleanup", "diff", "doctor", "history", "status", "undo"} {
		t.Run(command, func(t *testing.T) {
			got := runOffline(t, command, "--help")
			assert.Zero(t, got.code)
			assert.Contains(t, got.stdout, "Examples:\n  kubectl capiguard "+command)
			assert.NotContains(t, got.stdout, "--client-key")
		})
	}
}

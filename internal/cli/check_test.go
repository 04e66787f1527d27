package cli

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckRefusesFlagsThatCannotMeanWhatTheySay(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	for args, words := range map[string]string{
		"":                                 "give one of: input (-f, -k, --render), an object such as cluster/NAME, -n NAMESPACE, or -A",
		"-n shop --filename=":              "give one of",
		"-n shop --kustomize=":             "give one of",
		"-f a -A":                          "give one of",
		"-A --base main":                   "--base needs a Git revision, and input",
		"-f a --base=":                     "--base needs a Git revision",
		"-n shop --render=":                "each need a value",
		"--render helm template":           "put the whole command of --render in quotes",
		"-f a --base main --base-file b":   "only one of --base and --base-file",
		"-f - --base-file -":               "both the input and its base",
		"-A --offline":                     "need input",
		"-A --max-clusters-rolled=1":       "need input",
		"-f a --max-clusters-rolled=-1":    "invalid argument",
		"-f a --offline --fail-on=delete":  "no limit on rollouts or deletions could fail",
		"-f a --crds b":                    "--crds needs --offline",
		"-f a --prune":                     "--prune needs --base",
		"-f a --fail-on=rollout,deletions": `"deletions" is not known: use one of rollout, delete, warning, AboutCaller,`,
		"-f a --ignore=Timeout":            `"Timeout" is not known: use one of ClusterDeleted, DeprecatedSetting, Downgrade,`,
		"-f a --exclude=[":                 `--exclude "[" is not a valid glob`,
		"-f a --load-restrictor=none":      "use one of LoadRestrictionsRootOnly, LoadRestrictionsNone",
		"-f a --report=comment.md":         "give FORMAT=FILE, with one of text, json, junit, markdown, github",
	} {
		var stderr strings.Builder
		assert.Equal(t, exitUnusable, Main(strings.Fields("check "+args), nil, io.Discard, &stderr), args)
		assert.Contains(t, stderr.String(), words, args)
	}
}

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
		"":                                 "give one of: files (-f, -k), an object such as cluster/NAME, -n NAMESPACE, or -A",
		"-n shop --filename=":              "give one of",
		"-n shop --kustomize=":             "give one of",
		"-f a -A":                          "give one of",
		"-A --base main":                   "--base needs a Git revision, and files",
		"-f a --base=":                     "--base needs a Git revision",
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

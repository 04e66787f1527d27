package preflight_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/capiguard/capiguard/preflight"
)

func TestARefusalNeverQuotesBootstrapSecrets(t *testing.T) {
	const content = "user = \"hunter2\"\nkey = <hunter2>\n"
	owner := kcp(`
spec:
  kubeadmConfigSpec:
    files: [{path: /etc/registry.toml, content: ` + string(must(json.Marshal(content))) + `}, {path: /etc/flag, content: "on"}]
    users: [{name: ops, passwd: $6$hunter2}]
    preKubeadmCommands: [login --token hunter2]`)
	files := field.NewPath("spec", "files").Index(0)

	for _, test := range []struct {
		name   string
		answer error
		keeps  string
	}{
		{"the schema quotes a file as Go spells it", invalid(field.Invalid(files, content, "is not base64")), "is not base64"},
		{
			"a webhook quotes the whole entry as JSON",
			fromWebhook(invalid(field.Invalid(files, map[string]string{"path": "/etc/registry.toml", "content": content}, "only one source"))),
			"/etc/registry.toml",
		},
		{"a webhook quotes one line", fromWebhook(status(403, "bad line: key = <hunter2>")), "bad line: [redacted]"},
		{"a policy quotes a password", fromPolicy("$6$hunter2 is weak"), "[redacted] is weak"},
		{"a short value does not blank out words", fromPolicy("login --token hunter2 is not on the list"), "is not on the list"},
		{"an Unchecked refusal quotes a command", fromWebhook(status(403, account+" may not run login --token hunter2")),
			"may not run [redacted]"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := classify(t, only(preflight.Bootstrap, owner), test.answer, wholeCluster(policy("house", requiring("false")))...)
			assert.NotContains(t, f.Detail, "hunter2")
			assert.Contains(t, f.Detail, test.keeps)
		})
	}
}

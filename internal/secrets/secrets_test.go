package secrets_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/secrets"
)

func decoded(t *testing.T, text string) (value any) {
	encoded, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	require.NoError(t, utiljson.Unmarshal(encoded, &value))
	return value
}

func TestWhatMayBeASecretIsConcealedAndCanBeRevealed(t *testing.T) {
	for _, text := range []string{
		`files: [{path: /a, content: HUSH}]`,
		`preKubeadmCommands: [HUSH]`,
		`users: [{name: ops, passwd: HUSH}]`,
		`bootstrapTokens: [{token: HUSH}]`,
		`discovery: {bootstrapToken: {token: HUSH}}`,
		`ignition: {containerLinuxConfig: {additionalConfig: HUSH}}`,
		`userData: HUSH`,
		`extraArgs: [{name: oidc-client-secret, value: HUSH}]`,
		`extraEnvs: [{name: AWS_SECRET_ACCESS_KEY, value: HUSH}]`,
		`extraEnvs: [{name: DB_PASS, value: HUSH}]`,
		`extraEnvs: [{name: HTTPS_PROXY, value: "http://ops:HUSH@proxy"}]`,
		`kubeAPIServerArg: [--token=HUSH]`,
		`variables: [{name: apiKey, value: HUSH}]`,
		`variables: [{name: registry, value: {host: a, password: HUSH}}]`,
		`variables: [{name: credentials, value: {user: HUSH}}]`,
		`variables: [{name: banner, value: "one\nHUSH"}]`,
		`variables: [{name: adminPassword, schema: {openAPIV3Schema: {type: string, default: HUSH}}}]`,
		`jsonPatches: [{op: add, path: /spec/template/spec/preKubeadmCommands/-, value: HUSH}]`,
		`jsonPatches: [{op: add, path: /spec/template/spec/files/-, value: {path: /a, content: HUSH}}]`,
		`jsonPatches: [{op: add, path: /spec/template/spec/files, valueFrom: {template: "- content: HUSH"}}]`,
		`jsonPatches: [{op: replace, path: /spec/template/spec/extraArgs/0/value, value: HUSH}]`,
		`plain: "digest:HUSH"`,
	} {
		t.Run(text, func(t *testing.T) {
			value, known := decoded(t, text), secrets.Known{}
			concealed := secrets.Conceal(value)
			assert.NotContains(t, fmt.Sprint(concealed), "HUSH")

			_, missing := known.Reveal("", concealed)
			assert.NotEmpty(t, missing)
			known.Add(value)
			revealed, missing := known.Reveal("", concealed)
			assert.Empty(t, missing)
			assert.Equal(t, decoded(t, text), revealed)
		})
	}
}

func TestTheRestStaysReadable(t *testing.T) {
	for _, text := range []string{
		`{sshKeyName: ops, sshPublicKey: abc, instanceType: m6i.large}`,
		`variables: [{name: sshKeyName, value: ops}, {name: diskThroughput, value: 250}]`,
		`extraArgs: [{name: audit-log-maxage, value: "30"}, {name: service-account-key-file, value: /a}, {name: enable-bootstrap-token-auth, value: "true"}]`,
		`files: [{path: /a, contentFrom: {secret: {name: a, key: b}}}]`,
		`users: [{name: ops, sshAuthorizedKeys: [ssh-ed25519 AAAA]}]`,
		`taints: [{key: dedicated, value: web, effect: NoSchedule}]`,
		`labels: {token: a}`,
		`variables: [{name: size, schema: {openAPIV3Schema: {description: "one\ntwo"}}}]`,
		`jsonPatches: [{op: add, path: /spec/template/spec/rootVolume, valueFrom: {template: "size: 40\nthroughput: {{ .token }}"}}]`,
	} {
		assert.Equal(t, decoded(t, text), secrets.Conceal(decoded(t, text)))
	}
}

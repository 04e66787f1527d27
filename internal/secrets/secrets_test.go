package secrets_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/secrets"
)

// object has a spec that is written in YAML.
func object(t *testing.T, kind, spec string) map[string]any {
	encoded, err := yaml.YAMLToJSON([]byte(spec))
	require.NoError(t, err)
	var decoded any
	require.NoError(t, utiljson.Unmarshal(encoded, &decoded))
	return map[string]any{"kind": kind, "spec": decoded}
}

// worstIn is the highest class of any value in an object.
func worstIn(object map[string]any) (worst secrets.Class) {
	secrets.Replace(object, func(at secrets.Place, value any) any {
		worst = max(worst, at.Judge(value))
		return nil
	})
	return worst
}

const (
	kubeadm = "KubeadmConfig"
	machine = "AnyMachine"
	cluster = "Cluster"
	class   = "ClusterClass"
)

func TestWhatMayBeASecretIsConcealedAndCanBeRevealed(t *testing.T) {
	for kind, specs := range map[string][]string{
		kubeadm: {
			`files: [{path: /a, content: HUSH}]`,
			`extraEnvs: [{name: CHAT_URL, value: "https://chat.example.com/hooks/HUSH"}]`,
			`extraEnvs: [{name: A, value: /HUSH/x7}]`,
			`extraArgs: [{name: a, value: "ops:HUSH@proxy.example.com:3128"}]`,
			`extraArgs: [{name: a, value: "Bearer HUSH"}]`,
			`imageLocation: "https://example.com/a.vhd?sv=1&sig=HUSH"`,
			`sourceRef: {name: a, key: ghp_HUSH0123456789abcdef}`,
			`preKubeadmCommands: [HUSH]`,
			`users: [{name: ops, passwd: HUSH}]`,
			`bootstrapTokens: [{token: HUSH}]`,
			`discovery: {bootstrapToken: {token: HUSH}}`,
			`ignition: {containerLinuxConfig: {additionalConfig: HUSH}}`,
			`extraArgs: [{name: oidc-client-secret, value: HUSH}]`,
			`extraArgs: [{name: etcd-servers, value: "https://ops:HUSH@etcd"}]`,
			`extraArgs: [{name: anything, value: HUSHq7Zk2LpX9vB4}]`,
			`extraEnvs: [{name: AWS_SECRET_ACCESS_KEY, value: HUSH}]`,
			`extraEnvs: [{name: ANYTHING, value: HUSH}]`,
			`extraEnvs: [{name: HTTPS_PROXY, value: "http://ops:HUSH@proxy"}]`,
			`extraEnvs: [{name: HTTPS_PROXY, value: "http://ops:HUSH/x@proxy"}]`,
		},
		"TalosConfig": {`configPatches: [{op: add, path: /machine/a, value: HUSH}]`, `strategicPatches: [HUSH]`, `data: HUSH`},
		"K0sControllerConfig": {`k0s: {spec: {storage: {kine: {dataSource: HUSH}}}}`, `args: [--token, HUSH]`,
			`args: ["--db root:HUSH@tcp(db)/k0s"]`},
		"RKE2ControlPlane": {`kubeAPIServer: {extraArgs: [etcd-s3-secret-key=HUSH]}`, `kubelet: {extraEnv: {ANYTHING: HUSH}}`},
		machine: {
			`userData: HUSH`, `rootCAKey: HUSH`, `adminPassword: HUSH`, `vmExtensions: [{name: a, protectedSettings: {any: HUSH}}]`,
			`additionalMetadata: [{key: db-password, value: HUSH}]`, `note: ghp_HUSH0123456789abcdefghij`, `note: '{"password":"HUSH"}'`,
			`template: {metadata: {annotations: {example.com/api-token: HUSH}}}`, `plain: "digest:HUSH"`, `plain: "see sealed:HUSH"`,
		},
		cluster: {
			`variables: [{name: apiKey, value: HUSH}]`,
			`variables: [{name: VAULT_ROLE_ID, value: HUSH}]`,
			`variables: [{name: registry, value: {host: a, password: HUSH}}]`,
			`variables: [{name: credentials, value: {user: HUSH, type: HUSH, labels: {a: HUSH}}}]`,
			`variables: [{name: banner, value: "one\nHUSH"}]`,
			`variables: [{name: anything, value: HUSH-0b5c1f3e-8a7d-4e2b-9c6f-1d2e3f4a5b6c}]`,
			`variables: {overrides: [{name: apiServerEnv, value: [{name: A, value: HUSH}]}]}`,
		},
		class: {
			`variables: [{name: adminPassword, schema: {openAPIV3Schema: {type: string, default: HUSH}}}]`,
			`variables: [{name: db, schema: {openAPIV3Schema: {properties: {password: {example: HUSH}}}}}]`,
			`jsonPatches: [{op: add, path: /spec/template/spec/preKubeadmCommands/-, value: HUSH}]`,
			`jsonPatches: [{op: add, path: /spec/template/spec/files/-, value: {path: /a, content: HUSH}}]`,
			`jsonPatches: [{op: add, path: /spec/template/spec/files, valueFrom: {template: "- content: HUSH"}}]`,
			`jsonPatches: [{op: add, path: /spec/template/spec/extraEnvs/-, value: {name: A, value: HUSH}}]`,
			`jsonPatches: [{op: add, path: /spec/template/spec/extraEnvs/-, valueFrom: {template: "{name: A, value: HUSH}"}}]`,
			`jsonPatches: [{op: replace, path: /spec/template/spec/extraArgs/0/value, value: HUSH}]`,
		},
	} {
		for _, spec := range specs {
			t.Run(spec, func(t *testing.T) {
				concealed, values := secrets.Conceal(object(t, kind, spec))
				assert.NotContains(t, fmt.Sprint(concealed), "HUSH")

				_, missing := secrets.Values{}.Reveal("", concealed)
				assert.NotEmpty(t, missing)
				revealed, missing := values.Reveal("", concealed)
				assert.Empty(t, missing)
				assert.Equal(t, object(t, kind, spec), revealed)
			})
		}
	}
}

func TestFreeFormTextIsKeptForTheObjectsReadersAlone(t *testing.T) {
	for kind, specs := range map[string][]string{
		kubeadm: {
			`extraArgs: [{name: oidc-issuer-url, value: "https://sso.example.com:8443/realms/a"}]`,
			`extraArgs: [{name: feature-gates, value: "not gates"}]`,
			`extraEnvs: [{name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}, {name: NO_PROXY, value: "localhost,.svc,10.0.0.0/8"}]`,
			`users: [{name: ops, gecos: anything, sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIK0wmN4Tq1b7]}]`,
		},
		"RKE2ControlPlane": {`kubeAPIServer: {extraArgs: [--oidc-client-id=anything]}`},
		machine:            {`additionalTags: {team: anything}`, `description: any two words`, `metadata: {annotations: {type: anything}}`},
		cluster: {
			`variables: [{name: anything, value: anything}]`, `variables: [{name: a, value: {owner: anything, labels: {a: "b c"}}}]`,
			`variables: [{name: subnet, value: subnet-0a1b2c3d4e5f6a7b8}, {name: networkID, value: 0b5c1f3e-8a7d-4e2b-9c6f-1d2e3f4a5b6c}]`,
			`metadata: {annotations: {checksum/config: 3f9a1c7be02d4856a1f3}}`,
		},
		class: {`jsonPatches: [{op: add, path: /spec/template/spec/rootVolume, valueFrom: {template: "size: 40\nthroughput: {{ .token }}"}}]`},
	} {
		for _, spec := range specs {
			assert.Equal(t, secrets.FreeForm, worstIn(object(t, kind, spec)), spec)
		}
	}
}

func TestWhatAReviewerNeedsIsOpen(t *testing.T) {
	for kind, specs := range map[string][]string{
		kubeadm: {
			`kubeletExtraArgs: [{name: max-pods, value: "110"}, {name: node-labels, value: "tier=web,a.io/b="}, {name: cloud-provider, ` +
				`value: external}]`,
			`extraArgs: [{name: service-account-key-file, value: /etc/a.pub}, {name: enable-bootstrap-token-auth, value: "true"}]`,
			`extraArgs: [{name: feature-gates, value: "ServiceAccountTokenJTI=true,A=false"}, {name: request-timeout, value: 1m30s}]`,
			`extraArgs: [{name: enable-admission-plugins, value: "NodeRestriction,PodSecurity"}, {name: bind-address, value: 0.0.0.0}]`,
			`extraEnvs: [{name: GOGC, value: "50"}]`,
			`extraArgs: [{name: cloud-config, value: /etc/kubernetes/aws.conf}, {name: credential-provider-version, value: v1.2}]`,
			`files: [{path: /a, owner: "root:root", permissions: "0644", encoding: base64, contentFrom: {secret: {name: a, key: b}}}]`,
			`nodeRegistration: {name: "{{ ds.meta_data.local_hostname }}", taints: [{key: dedicated, value: web, effect: NoSchedule}]}`,
			`{imageRepository: registry.example.com/k8s, dns: {imageTag: v1.12.0}, format: cloud-config}`,
		},
		"RKE2ControlPlane": {
			`{version: v1.34.3+rke2r1, kubelet: {extraArgs: [max-pods=50, --protect-kernel-defaults]}, rolloutStrategy: {type: RollingUpdate}}`,
			`machineTemplate: {infrastructureRef: {apiVersion: a/v1, kind: AMachineTemplate, name: a-5f7c9d8b6x4k2}, ` +
				`metadata: {labels: {token: a}}}`,
		},
		machine: {
			`{sshKeyName: ops, instanceType: m6i.large, ami: {id: ami-0a1b2c3d4e5f6a7b8}, imageUUID: 0b5c1f3e-8a7d-4e2b-9c6f-1d2e3f4a5b6c}`,
			`rootDiskEncryptionKey: {keyType: Managed}`,
			`{instanceMetadataOptions: {httpPutResponseHopLimit: 2}, httpTokens: required, image: "pause:3.10@sha256:0a1b"}`,
		},
		cluster: {`variables: [{name: sshKeyName, value: ops}, {name: diskThroughput, value: 250}, {name: workerInstanceType, ` +
			`value: m6i.large}]`},
		class: {
			`variables: [{name: adminPassword, schema: {openAPIV3Schema: {type: string, minLength: 8, description: "one\ntwo"}}}]`,
			`jsonPatches: [{op: add, path: /spec/template/spec/instanceType, value: m6i.large}, {op: add, path: /a, valueFrom: {variable: token}}]`,
		},
	} {
		for _, spec := range specs {
			assert.Equal(t, secrets.Open, worstIn(object(t, kind, spec)), spec)
		}
	}
}

func redactor(t *testing.T) *secrets.Redactor {
	return secrets.NewRedactor(object(t, kubeadm, `{
		users: [{name: ops, passwd: hunter2, gecos: workers}], format: cloud-config, pin: 4711,
		files: [{path: /etc/motd, content: "first line of it\nkey: \"t0p<s>3cret-value\"\n"}],
		extraArgs: [{name: oidc-client-id, value: my-client-7}, {name: max-pods, value: "50"}]}`))
}

func TestAQuotedValueIsRedactedInAnySpelling(t *testing.T) {
	for words, want := range map[string]string{
		`passwd: Invalid value: "hunter2": too short`:        `passwd: Invalid value: [redacted]: too short`,
		`hunter2 is too short, and so is 4711.`:              `[redacted] is too short, and so is [redacted].`,
		`client my-client-7 of ops may not have 50 pods`:     `client [redacted] of ops may not have 50 pods`,
		`bad "first line of it\nkey: \"t0p<s>3cret-value\""`: `bad "[redacted]"`,
		`near key: \"t0p\u003cs\u003e3cret-value\" in it`:    `near [redacted] in it`,
		`it begins with my-clien… and 3cret-val`:             `it begins with [redacted]… and [redacted]`,
		`failed to render template: "any \"thing\"": why`:    `failed to render template: [redacted]: why`,
		`is immutable. Diff: T{ - "hun", + "x" } as it is`:   `is immutable. Diff: [redacted] as it is`,
		`Invalid value: v1.JSON{Raw:[]uint8{0x22, 0x68}}`:    `Invalid value: v1.JSON{Raw:[]uint8[redacted]}`,
		`cannot reach http://a:elsewhere@proxy`:              `cannot reach http[redacted]proxy`,
		`${PASSWORD:=elsewhere} is not set`:                  `${PASSWORD:=[redacted]} is not set`,
		`spec.files[0].content of /etc/motd: the first line`: `spec.files[0].content of /etc/motd: the first line`,

		base64.StdEncoding.EncodeToString([]byte("hunter2")): `[redacted]`,
	} {
		assert.Equal(t, want, redactor(t).Quoted(words))
	}
}

func TestASecretIsFoundInPartsAndInAParsersError(t *testing.T) {
	r := secrets.NewRedactor(object(t, kubeadm,
		`{passwd: 'a&b "c"', commands: [login swordfish], content: "kind: KubeadmConfig\nsend the request"}`))
	for words, want := range map[string]string{
		`Invalid value: "\"a\\u0026b \\\"c\\\"\"": no match`: `Invalid value: "[redacted]": no match`,

		`swordfish or SWORDFISH is weak`:       `[redacted] or [redacted] is weak`,
		`the request for a KubeadmConfig`:      `the request for a KubeadmConfig`,
		`yaml: unknown anchor 'any' is used`:   `yaml: unknown anchor [redacted] is used`,
		"cannot decode !!str `any` as a !!int": `cannot decode !!str [redacted] as a !!int`,
		`yaml: invalid map key: map[any:nil]`:  `yaml: invalid map key: [redacted]`,
		`invalid Yaml document separator: any`: `invalid Yaml document separator: [redacted]`,

		`literal sources [a=b any]: invalid literal source any`: `literal sources [redacted] invalid literal source [redacted]`,
	} {
		assert.Equal(t, want, r.Quoted(words))
	}
}

func TestAnObjectsNameStaysThoughAVariableHasIt(t *testing.T) {
	named := object(t, kubeadm, `extraEnvs: [{name: CLUSTER, value: shop-prod}]`)
	named["metadata"] = map[string]any{"name": "shop-prod"}
	r := secrets.NewRedactor(named)
	assert.Equal(t, "shop-prod-workers is refused", r.Quoted("shop-prod-workers is refused"))
	assert.True(t, r.Shows("shop-prod-workers", secrets.Open))
}

func TestANoteLosesOnlyWholeSecrets(t *testing.T) {
	_, values := secrets.Conceal(object(t, kubeadm, `{content: "name: kube-vip\nhost: shop-cp", passwd: hunter-22}`))
	assert.Equal(t, "bump kube-vip on shop-cp, drop [redacted]", values.Redact("bump kube-vip on shop-cp, drop hunter-22"))
	assert.Equal(t, "http[redacted]proxy --token=[redacted]", values.Redact("http://a:b@proxy --token=letmein"))
}

func TestOurOwnWordsStayThoughAValueIsTheSame(t *testing.T) {
	assert.Equal(t, "Upgrade the workers, and not [redacted]", redactor(t).Message(`Upgrade the workers, and not "workers"`))
	assert.Equal(t, "Upgrade the [redacted]", redactor(t).Quoted("Upgrade the workers"))
}

func TestALineIsCutAtItsFirstHiddenValue(t *testing.T) {
	for line, want := range map[string]string{
		`format: {<<: &shared {name: ops}}`:           `format: {<<: &shared {name: ops}}`,
		`passwd: &shared`:                             `passwd: (hidden)`,
		`s3cr3t-key: x`:                               `(hidden)`,
		`- content: |`:                                `- content: |`,
		`- content: first line of it`:                 `- content: (hidden)`,
		`key: "t0p<s>3cret-value"`:                    `key: (hidden)`,
		`users: [{name: ops, passwd: 'hunter2'}]`:     `users: [{name: ops, passwd: (hidden)`,
		`format: cloud-config # It was swordfish.`:    `format: cloud-config (hidden)`,
		`extraArgs: [{name: max-pods, value: "50"}]`:  `extraArgs: [{name: max-pods, value: "50"}]`,
		`password: "in a file that could not be read`: `password: (hidden)`,
	} {
		assert.Equal(t, want, redactor(t).Line(line))
	}
}

func TestOnlyFreeFormTextIsShownForBeingPublished(t *testing.T) {
	r := redactor(t)
	assert.False(t, r.Shows("my-client-7", secrets.FreeForm))
	r.IsPublished = func(string) bool { return true }
	assert.True(t, r.Shows("my-client-7", secrets.FreeForm))
	assert.Equal(t, "value: my-client-7", r.Line("value: my-client-7"))
	assert.False(t, r.Shows("hunter2", secrets.Secret))
	assert.False(t, r.Shows("hunter2", secrets.Open), "a patch has copied it to a typed field")
}

func TestTheCostOfASealFallsSoThatAWriteStaysWithinItsBudget(t *testing.T) {
	for seals := 1; seals <= secrets.Budget<<secrets.FullCost; seals += seals/3 + 1 {
		assert.LessOrEqual(t, seals<<secrets.CostFor(seals), secrets.Budget<<secrets.FullCost)
	}
	assert.Equal(t, secrets.FullCost, secrets.CostFor(secrets.Budget))
}

func BenchmarkSeal(b *testing.B) {
	for n := 0; b.Loop(); n++ {
		secrets.Seal(secrets.Digest(n), "salt", secrets.FullCost)
	}
}

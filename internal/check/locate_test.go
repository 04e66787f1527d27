package check

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/preflight"
)

const blamed = `apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: a}
spec:
  version: v1.34.3
  machineTemplate:
    metadata:
      labels:
        example.com/team: none
  kubeadmConfigSpec:
    format: ignition
    files:
      - content: hello
        path: /first
      - content: hello
        path: /second
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata: {name: a}
spec:
  template:
    spec:
      ami:
        id: ami-1
      nonRootVolumes:
        - size: 10
      sshKeyName: laptop
      rootVolume:
        size: 8
`

func TestADenialPointsAtTheLineOfItsField(t *testing.T) {
	input, err := manifest.Read(manifest.Sources{Paths: []string{"-"}, Stdin: strings.NewReader(blamed)})
	require.NoError(t, err)
	owner := &inputObject{Unstructured: input.Documents[0].Object, document: input.Documents[0]}
	template := &inputObject{Unstructured: input.Documents[1].Object, document: input.Documents[1]}
	const infrastructure, bootstrap, machine = preflight.Infrastructure, preflight.Bootstrap, preflight.Machine

	for name, test := range map[string]struct {
		role                preflight.Role
		field, detail, line string
	}{
		"a path of two parts finds its line":           {role: infrastructure, field: "spec.sshKeyName", line: "sshKeyName: laptop"},
		"so does one that ends in an ordinary word":    {role: infrastructure, field: "spec.ami", line: "ami:"},
		"a longer path is not taken for a similar one": {role: infrastructure, field: "spec.rootVolume.size", line: "size: 8"},
		"a path with a wrong start is found by its end": {
			role: infrastructure, field: "spec.awsLaunchTemplate.rootVolume.size", line: "size: 8",
		},
		"a field that is not set points at its parent": {role: infrastructure, field: "spec.rootVolume.encrypted", line: "rootVolume:"},
		"a field that is only mentioned is found":      {role: infrastructure, detail: "sshKeyName must be ops", line: "sshKeyName: laptop"},
		"a denial with no clue points at the template": {
			role: infrastructure, field: "spec.tenancy", line: "apiVersion: infrastructure.cluster.x-k8s.io/v1beta2",
		},
		"a label is found in the owner": {
			role: infrastructure, field: "metadata.labels[example.com/team]", line: "example.com/team: none",
		},
		"an inline bootstrap field of two parts is found": {role: bootstrap, field: "spec.format", line: "format: ignition"},
		"an index picks its item":                         {role: bootstrap, field: "spec.files[1].path", line: "path: /second"},
		"a Machine's version is its control plane's":      {role: machine, field: "spec.version", line: "version: v1.34.3"},
	} {
		t.Run(name, func(t *testing.T) {
			f := preflight.Finding{Role: test.role, Verdict: preflight.Denied, Detail: test.detail, Fields: strings.Fields(test.field)}
			var cloned *inputObject
			if test.role == infrastructure {
				f.Template, cloned = capi.RefTo(template.Unstructured), template
			}
			assert.Equal(t, test.line, blame(f, owner, cloned).Text)
		})
	}
}

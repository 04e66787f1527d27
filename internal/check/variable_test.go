package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/report"
)

func TestAVariableDrawsAWarningUnlessItIsTheMachines(t *testing.T) {
	for name, test := range map[string]struct{ rest, want string }{
		"a failure domain": {"spec: {failureDomain: '${ZONE}'}", "${ZONE} has not been substituted in spec.failureDomain"},
		"a part of a list's item": {
			"spec: {subnets: ['${REGION:=eu west}-a']}", "${REGION:=eu west} has not been substituted in spec.subnets.0",
		},
		"a node's name":             {"spec: {joinConfiguration: {name: '${HOST}'}}", "${HOST}"},
		"not where envsubst is run": {"spec: {joinConfiguration: {name: '${HOST}'}, preKubeadmCommands: [envsubst < a]}", ""},
		"not in a command":          {"spec: {preKubeadmCommands: ['${RUN}']}", ""},
		"not in a file":             {"spec: {files: [{content: '${HOME}'}]}", ""},
		"not in a script's value":   {"spec: {variables: [{name: setup, value: 'cd ${HOME}'}]}", ""},
		"not if Flux unescapes it":  {"spec: {name: '$${HOST}'}", ""},
		"not if it is silenced": {
			"metadata: {annotations: {capiguard.io/ignore: UnsubstitutedVariable}}\nspec: {failureDomain: '${ZONE}'}", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputOf(t, map[string]string{"": "apiVersion: cluster.x-k8s.io/v1beta2\nkind: MachineDeployment\n" + test.rest})
			out := &report.Report{}
			(&Run{}).warnOfVariables(out, in.Documents)
			if test.want == "" {
				assert.Empty(t, out.Findings)
				return
			}
			require.Len(t, out.Findings, 1)
			assert.Equal(t, finding.Warning, out.Findings[0].Severity)
			assert.Contains(t, out.Findings[0].Message, test.want)
			assert.Equal(t, test.rest, out.Findings[0].Location.Text)
		})
	}
}

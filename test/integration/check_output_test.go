package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	junit "github.com/joshdk/go-junit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer/html"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestCheckPrintsTheFileTheLineAndTheOffendingText(t *testing.T) {
	s := parallel(t)
	file := shopAsWritten("throughput: 250", "throughput: 50")
	assert.Equal(t, fmt.Sprintf(`Denied     KubeadmControlPlane %[1]s/shop-cp: is created, with 3 Machines
  error: shop.yaml:%[2]d: the AWSMachine cloned from AWSMachineTemplate shop-cp is denied: `+
		`spec.awsLaunchTemplate.rootVolume.throughput: %[3]s (webhook validation.awsmachine.infrastructure.cluster.x-k8s.io)
    %[2]d | rootVolume: {size: 40, type: gp3, throughput: 50}
Admitted   MachineDeployment %[1]s/shop-workers: is created, with 2 Machines
Checked 2 objects: 1 admitted, 1 denied, 0 unchecked; 1 error, 0 warnings.
Plan: 5 Machines to create, 0 to replace, 0 to change in place, 0 to delete; 7 objects to create, 0 to update, 0 to delete.
`, s.ns, lineOf(file, "throughput: 50"), tooSlow),
		s.checkIn(map[string]string{"shop.yaml": string(file)}, "-f", "shop.yaml").exits(1).stdout)
}

func TestCheckKeepsADenialAndAFileNameTextInEveryFormat(t *testing.T) {
	s := parallel(t)
	const (
		markup = "::error::a 100%0A, ]]><b>&amp; `c` **d** [e](f) @all"
		name   = "x\n" + markup + "\x1b[2J.yaml"
		// A denial is made one line before it is spelt out.
		spelt, denial = `x\n` + markup + `\x1b[2J.yaml`, `no ` + markup + `\x1b[2J`
	)
	refusal := admission.Denied(field.Forbidden(field.NewPath("spec", "instanceType"), "no\n"+markup+"\x1b[2J").Error())
	refusal.Result.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Field: "spec.instanceType",
		Message: "no\n" + markup + "\x1b[2J"}}}
	s.webhook(hook{resources: "awsmachines", handle: always(refusal)})
	file := workersInCluster()
	line := lineOf(file, "instanceType")
	printed := func(format string) run {
		r := s.checkIn(map[string]string{name: file.String()}, "-f", ".", "-o", format).exits(1)
		assert.NotRegexp(t, `[^\n\t\PC]`, r.stdout+r.stderr, "%s has no control character", format)
		return r
	}

	text := strings.Split(printed("text").stdout, "\n")
	require.Len(t, text, 6)
	assertHolds(t, text[1], fmt.Sprintf("  error: %s:%d: ", spelt, line), denial)

	finding := printed("json").reportOn(md).Findings[0]
	assert.Equal(t, name, finding.Location.File)
	assert.Contains(t, finding.Message, denial)

	commands := strings.Split(printed("github").stdout, "\n")
	require.Len(t, commands, 5, "the error, the change, the summary and the plan")
	properties, message, _ := strings.Cut(strings.TrimPrefix(commands[0], "::error "), "::")
	assert.Equal(t, []string{"file=" + strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C").Replace(spelt), fmt.Sprint("line=", line),
		"title=capiguard%3A InfrastructureDenied"},
		strings.Split(properties, ","))
	assert.Contains(t, message, strings.ReplaceAll(denial, "%", "%25"))

	suites := must(junit.Ingest([]byte(printed("junit").stdout)))
	require.Len(t, suites[0].Tests, 1)
	assert.Equal(t, junit.Error{Type: "InfrastructureDenied", Message: finding.Message,
		Body: fmt.Sprintf("%s:%d: %s", spelt, line, finding.Message)}, suites[0].Tests[0].Error)

	var page strings.Builder
	require.NoError(t, goldmark.New(goldmark.WithExtensions(extension.GFM), goldmark.WithRendererOptions(html.WithUnsafe())).
		Convert([]byte(printed("markdown").stdout), &page))
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	assertHolds(t, page.String(), escape(finding.Message)+"</code>", fmt.Sprintf("<code>%s:%d</code>", escape(spelt), line))
}

func TestOneCheckOfANamespaceServesSeveralReadersAndCanHideWhatIsSound(t *testing.T) {
	s := parallel(t)
	s.givenDespite(shop().with(mdTemplate, badKey))
	comment := filepath.Join(t.TempDir(), "comment.md")

	s.check(nil).exits(1, "Admitted   KubeadmControlPlane", "Denied     MachineDeployment")
	r := s.check(nil, "--problems-only", "--report", "markdown="+comment).exits(1, "Denied     MachineDeployment", "1 admitted, 1 denied")
	assert.NotContains(t, r.stdout, "KubeadmControlPlane")
	assertHolds(t, string(must(os.ReadFile(comment))), "### capiguard check", "sshKeyName must be one of", "1 admitted, 1 denied")
}

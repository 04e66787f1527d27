package report

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	junitreader "github.com/joshdk/go-junit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	markdowntext "github.com/yuin/goldmark/text"

	"github.com/capiguard/capiguard/internal/finding"
)

const (
	markup = "100%0A, ]]></failure><b>&amp; `a` ``` **b** [c](http://d) @all | ##[error]e ##vso[f]"
	// hostile is what a denial or a file name may hold, and spelt is how it must read.
	hostile = "a\r\n::error::b\x1b[2J\u009b\u202e\x00\ufffe" + markup
	spelt   = `a\r\n::error::b\x1b[2J\u009b\u202e\x00\ufffe` + markup
)

var (
	shown = strings.NewReplacer("##[", "## [", "##vso[", "## vso[").Replace(spelt)
	// XML can hold a change of direction, and a CI command, with character references.
	inXML = strings.Replace(spelt, `\u202e`, "\u202e", 1)
)

func hostileReport() *Report {
	at := &finding.Location{File: hostile, Line: 7, Text: hostile}
	return &Report{Objects: []Object{{
		Kind: "Pool", Namespace: "shop", Name: hostile, Verdict: "Denied", Location: at,
		Change:   &Change{Effect: "InPlace", Fields: []string{hostile}},
		Findings: []finding.Finding{{Severity: finding.Error, Reason: "MachineDenied", Message: hostile, Location: at}},
	}}}
}

func printed(t *testing.T, format func(io.Writer) error) string {
	var out bytes.Buffer
	require.NoError(t, format(&out))
	assert.NotRegexp(t, `[^\n\t\PC]`, out.String(), "no control character is printed")
	assert.NotRegexp(t, `(?i)##(vso)?\[`, out.String(), "no CI command is printed")
	return out.String()
}

func TestHostileTextStaysOnItsLineInText(t *testing.T) {
	assert.Equal(t, strings.ReplaceAll(`Denied     Pool shop/X: changes in place: X
  error: X:7: X
    7 | X
Checked 1 object: 0 admitted, 1 denied, 0 unchecked; 1 error, 0 warnings.
`, "X", shown), printed(t, hostileReport().Text))
}

func TestHostileTextStaysInsideItsWorkflowCommand(t *testing.T) {
	unescape := strings.NewReplacer("%25", "%", "%0A", "\n", "%0D", "\r", "%3A", ":", "%2C", ",")
	lines := strings.Split(printed(t, hostileReport().GitHub), "\n")
	require.Len(t, lines, 4)
	command := regexp.MustCompile(`^::error file=([^:,]*),line=7,title=[^:,]*::(.*)$`).FindStringSubmatch(lines[0])
	require.NotNil(t, command, lines[0])
	assert.Equal(t, strings.Replace(shown, "//", "/", 1), unescape.Replace(command[1]), "the path is cleaned")
	assert.Equal(t, "Pool shop/"+shown+": "+shown, unescape.Replace(command[2]))
	assert.Regexp(t, `^::notice `, lines[1])
}

func TestAnAnnotationNamesNoFileThatIsNotInTheRepository(t *testing.T) {
	r := &Report{Findings: []finding.Finding{
		{Severity: finding.Invalid, Reason: "A", Message: "a", Location: &finding.Location{File: "<stdin>", Line: 1}},
		{Severity: finding.Unchecked, Reason: "B", Message: "b", Location: &finding.Location{File: "prod", Line: 2, Built: true}},
		{Severity: finding.Warning, Reason: "D", Message: "d", Location: &finding.Location{File: "gone.yaml", Line: 4, Commit: "abc1234"}},
		{Severity: finding.Warning, Reason: "C", Message: "c", Location: &finding.Location{File: "./prod/c.yaml", Line: 3}},
	}}
	assert.Equal(t, `::error title=capiguard%3A A::<stdin>:1: a
::warning title=capiguard%3A B::prod (built):2: b
::warning title=capiguard%3A D::gone.yaml (at abc1234):4: d
::warning file=prod/c.yaml,line=3,title=capiguard%3A C::c
Nothing was checked.
`, printed(t, r.GitHub))
}

func readJUnit(t *testing.T, r *Report) []junitreader.Test {
	suites, err := junitreader.Ingest([]byte(printed(t, r.JUnit)))
	require.NoError(t, err)
	require.Len(t, suites, 1)
	return suites[0].Tests
}

func TestHostileTextReadsBackFromJUnit(t *testing.T) {
	tests := readJUnit(t, hostileReport())
	require.Len(t, tests, 1)
	assert.Equal(t, "Pool shop/"+inXML, tests[0].Name)
	assert.Equal(t, junitreader.Error{Message: inXML, Type: "MachineDenied", Body: inXML + ":7: " + inXML}, tests[0].Error)
	assert.Equal(t, "changes in place: "+inXML, tests[0].SystemOut)
}

func TestEachSeverityHasItsStatusInJUnit(t *testing.T) {
	with := func(severities ...finding.Severity) (o Object) {
		for _, severity := range severities {
			o.Findings = append(o.Findings, finding.Finding{Severity: severity, Message: "why"})
		}
		return o
	}
	var statuses []junitreader.Status
	objects := []Object{with(finding.Unchecked, finding.Error), with(finding.Unchecked), with(finding.Warning), with()}
	for _, test := range readJUnit(t, &Report{Findings: with(finding.Invalid).Findings, Objects: objects}) {
		statuses = append(statuses, test.Status)
	}
	assert.Equal(t, []junitreader.Status{"error", "failed", "skipped", "passed", "passed"}, statuses)
}

// readMarkdown returns the code spans of a report, and the kinds of all its nodes.
func readMarkdown(t *testing.T, r *Report) (spans, kinds []string) {
	source := []byte(printed(t, r.Markdown))
	root := goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(markdowntext.NewReader(source))
	require.NoError(t, ast.Walk(root, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if kinds = append(kinds, node.Kind().String()); entering && node.Kind() == ast.KindCodeSpan {
			spans = append(spans, string(node.FirstChild().(*ast.Text).Value(source)))
		}
		return ast.WalkContinue, nil
	}))
	slices.Sort(kinds)
	return spans, slices.Compact(kinds)
}

func TestHostileTextReadsBackFromMarkdown(t *testing.T) {
	spans, kinds := readMarkdown(t, hostileReport())
	title := "Pool shop/" + shown
	assert.Equal(t, []string{title + ": " + shown, shown + ":7", shown, title, "changes in place: " + shown}, spans)
	assert.Equal(t, []string{"CodeSpan", "Document", "Emphasis", "HTMLBlock", "Heading", "List", "ListItem", "Paragraph", "Text", "TextBlock"},
		kinds)
}

func TestNoRunOfBackticksNeedsAFenceThatGitHubIgnores(t *testing.T) {
	var runs string
	for length := range 100 {
		runs += strings.Repeat("`", length+1) + "x"
	}
	fence, _, _ := strings.Cut(code(runs), " ")
	assert.Less(t, len(fence), 80)
}

func TestACommentOnFortyClustersLeadsWithWhatIsDeletedAndReplaced(t *testing.T) {
	r := &Report{Plan: &Totals{ClustersRolled: 40}}
	for i := range 40 {
		name := fmt.Sprint("c", i)
		r.Objects = append(r.Objects, Object{Kind: "MachineDeployment", Namespace: "prod", Name: name, Change: &Change{
			Effect: Rollout, Counts: Counts{Replace: 2}, Values: []Value{
				{Field: "spec.template.spec.infrastructureRef.name", From: name + "-old", To: name + "-new"},
				{Kind: "AWSMachineTemplate", Field: "spec.ami.id", From: "a", To: "b"},
			},
		}}, Object{Kind: "AWSMachineTemplate", Namespace: "prod", Name: name + "-old", Change: &Change{Effect: Delete}})
		r.Plan.Rollouts = append(r.Plan.Rollouts, ClusterRollout{"prod", name, [][]Pool{{{"web", &Range{2, 3}}, {Name: "spot"}}}})
	}
	r.Objects = append(r.Objects, Object{Kind: "Cluster", Namespace: "prod", Name: "old", Change: &Change{Effect: Delete, Name: "old"}})

	inView := regexp.MustCompile(`(?s)<details>.*?</details>`).ReplaceAllString(printed(t, r.Markdown), "")
	assert.Regexp(t, "(?s)40 clusters roll at once.*Deleted\n\n- `Cluster prod/old` `deletes old`\n\n#### Replaced\n\n"+
		"- `prod/c0: web \\(2 to 3 Machines\\) and spot at once`.*- `AWSMachineTemplate spec.ami.id: a -> b` in 40 objects\n", inView)
	assert.NotContains(t, inView, "-old")
	assert.Less(t, strings.Count(inView, "\n- "), 10)
}

func TestALongReportFitsInAComment(t *testing.T) {
	r := &Report{Objects: slices.Repeat(hostileReport().Objects, 1000)}
	out := printed(t, r.Markdown)
	assert.Less(t, len(out), 65536)
	assert.Contains(t, out, "1000 errors")
	assert.Regexp(t, `- and \d+ more, which do not fit`, out)
}

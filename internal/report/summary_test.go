package report

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/finding"
)

func TestEveryFormatNamesWhatWasSkipped(t *testing.T) {
	r := &Report{Plan: &Totals{}}
	for _, kind := range []string{"Secret", "ConfigMap", "ConfigMap"} {
		r.Skip(SkippedKind, kind)
	}
	for i := range 7 {
		r.Skip(SkippedCluster, fmt.Sprint("a/c", i))
	}
	r.Skip(SkippedRight, "get secrets")
	r.Skip(SkippedRight, "get secrets")
	r.Skip(SkippedFile, hostile)
	for name, format := range map[string]func(io.Writer) error{"text": r.Text, "github": r.GitHub, "junit": r.JUnit, "markdown": r.Markdown} {
		out := strings.ReplaceAll(printed(t, format), "`", "")
		for _, sentence := range []string{
			"Skipped 1 check for lack of a right: get secrets",
			"Skipped 3 objects whose kind is not judged: ConfigMap (2), Secret",
			"Skipped 1 file with no manifest: ",
			"Skipped 7 clusters that the change does not reach: a/c0, a/c1, a/c2, a/c3, a/c4, and 2 more",
			r.Plan.String(),
		} {
			assert.Contains(t, out, sentence, name)
		}
	}
}

func pool(name string, change *Change, findings ...finding.Finding) Object {
	return Object{Kind: "Pool", Namespace: "a", Name: name, Verdict: "Admitted", Change: change, Findings: findings}
}

func TestTheSummaryCountsTheObjectsThatAreHidden(t *testing.T) {
	r := &Report{Objects: []Object{pool("sound", nil), pool("odd", nil, finding.Finding{Severity: finding.Warning, Message: "why"})}}
	r.KeepProblems()
	assert.Equal(t, "Admitted   Pool a/odd\n  warning: why\nChecked 2 objects: 2 admitted, 0 denied, 0 unchecked; 0 errors, 1 warning.\n",
		printed(t, r.Text))
}

func TestFailOnMakesErrorsOfWhatItNames(t *testing.T) {
	for words, want := range map[string][]string{
		"":                     nil,
		"rollout":              {"Rollout"},
		"delete":               {"Delete"},
		"warning":              {"BaseUnreadable", "Paused"},
		"Paused,rollout":       {"Rollout", "Paused"},
		"Timeout":              {"Timeout"},
		"Downgrade":            nil,
		"warning,Paused,Quota": {"BaseUnreadable", "Paused"},
	} {
		r := &Report{Findings: []finding.Finding{{Severity: finding.Warning, Reason: "BaseUnreadable"}}, Objects: []Object{
			pool("rolled", &Change{Effect: "Rollout"}), pool("deleted", &Change{Effect: Delete}), pool("edited", &Change{Effect: "InPlace"}),
			pool("paused", nil, finding.Finding{Severity: finding.Warning, Reason: "Paused"},
				finding.Finding{Severity: finding.Unchecked, Reason: "Timeout"}),
		}}
		r.FailOn(strings.Split(words, ","))
		var got []string
		for _, f := range r.titled(finding.Error) {
			got = append(got, string(f.Reason))
			assert.Contains(t, f.Message, "--fail-on=")
		}
		assert.Equal(t, want, got, words)
	}
}

func TestFailOnDeleteIsAboutMachinesAndWhatAClusterIsMadeOf(t *testing.T) {
	recreated := Change{Effect: Delete, RecreatedBecause: "it must", Counts: Counts{Create: 2, Delete: 2}}
	for name, test := range map[string]struct {
		kind, word string
		change     Change
		fails      bool
	}{
		"an owner goes":                  {"MachineDeployment", OnDelete, Change{Effect: Delete}, true},
		"a health check goes":            {"MachineHealthCheck", OnDelete, Change{Effect: Delete}, true},
		"a template goes":                {"AWSMachineTemplate", OnDelete, Change{Effect: Delete}, false},
		"a pool shrinks":                 {"MachinePool", OnDelete, Change{Scale: &Scale{3, 2}, Counts: Counts{Delete: 1}}, true},
		"a pool goes to zero":            {"MachineDeployment", OnDelete, Change{Scale: &Scale{3, 0}}, true},
		"it shrinks to what it has":      {"MachineDeployment", OnDelete, Change{Scale: &Scale{3, 2}}, false},
		"a pool rolls":                   {"MachineDeployment", OnDelete, Change{Effect: Rollout, Counts: Counts{Replace: 2}}, false},
		"a pool is created again":        {"MachineDeployment", OnDelete, recreated, true},
		"which replaces its Machines":    {"MachineDeployment", OnRollout, recreated, true},
		"a deletion alone is no rolling": {"MachineDeployment", OnRollout, Change{Effect: Delete, Counts: Counts{Delete: 2}}, false},
	} {
		r := &Report{Objects: []Object{{Kind: test.kind, Change: &test.change}}}
		r.FailOn([]string{test.word})
		assert.Equal(t, test.fails, r.Count(finding.Error) > 0, name)
	}
}

func TestGitHubGetsErrorsFirstAndIsToldOfItsLimit(t *testing.T) {
	at := &finding.Location{File: "a.yaml", Line: 3}
	r := &Report{Findings: slices.Repeat([]finding.Finding{{Severity: finding.Warning, Message: "w", Location: at}}, 10)}
	r.Objects = slices.Repeat([]Object{pool("p", nil, finding.Finding{Severity: finding.Error, Message: "e", Location: at})}, 11)
	lines := strings.Split(printed(t, r.GitHub), "\n")
	require.Len(t, lines, 24)
	assert.Regexp(t, `^::error file=a.yaml,line=3,`, lines[9])
	assert.Regexp(t, `^::error title=.*::a.yaml:3: Pool a/p: e$`, lines[10], "the log shows only the message")
	assert.Regexp(t, `^::warning file=`, lines[20])
	assert.Equal(t, "GitHub annotates only the first 10 of these 11 errors. This log has them all.", lines[21])
}

func TestAnAnnotationFromASubfolderHasThePathInTheRepository(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll(".git", 0o700))
	require.NoError(t, os.MkdirAll("clusters/prod", 0o700))
	require.NoError(t, os.WriteFile("clusters/a.yaml", nil, 0o600))
	t.Chdir("clusters/prod")
	r := &Report{Findings: []finding.Finding{{Severity: finding.Error, Location: &finding.Location{File: "../a.yaml", Line: 3}}}}
	assert.Contains(t, printed(t, r.GitHub), "::error file=clusters/a.yaml,line=3,")

	r.Findings[0].Location = &finding.Location{File: "../a.yaml", Built: true}
	assert.Contains(t, printed(t, r.GitHub), "::error file=clusters/a.yaml,title=", "a Helm template has no line")
}

func TestMarkdownMarksWhatIsDeniedAndFoldsWarningsOfOneReason(t *testing.T) {
	r := &Report{Objects: slices.Repeat([]Object{pool("p", nil, finding.Finding{Severity: finding.Warning, Reason: "Common"})}, 81)}
	shrunk := pool("shrunk", &Change{Effect: None, Scale: &Scale{3, 2}, Counts: Counts{Delete: 1}},
		finding.Finding{Severity: finding.Warning, Reason: "Rare", Message: "rare"})
	shrunk.Verdict = "Denied"
	r.Objects = append(r.Objects, shrunk)

	inView, folded, _ := strings.Cut(printed(t, r.Markdown), "<details>")
	assert.Contains(t, inView, "#### Deleted\n\n- **denied** `Pool a/shrunk` `scales from 3 to 2`")
	assert.Contains(t, inView, "  - and 80 more of `Common`\n- **warning** `Pool a/shrunk: rare`")
	assert.Equal(t, 80, strings.Count(folded, "**warning**"))
}

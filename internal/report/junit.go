package report

import (
	"bytes"
	"encoding/xml"
	"io"
	"strings"

	"github.com/jstemmer/go-junit-report/v2/junit"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// JUnit prints the report with a test case for each object.
func (r *Report) JUnit(w io.Writer) error {
	suite := junit.Testsuite{Name: "capiguard check", Time: "0", SystemOut: &junit.Output{Data: strings.Join(r.summary(text.ForXML), "\n")}}
	if len(r.Findings) > 0 {
		suite.AddTestcase(testcase("input", "the input as a whole", r.Findings, nil))
	}
	for _, o := range r.Objects {
		suite.AddTestcase(testcase(o.Kind, o.Title(), o.Findings, o.Change))
	}
	var suites junit.Testsuites
	suites.AddSuite(suite)
	encoded := bytes.NewBufferString(xml.Header)
	if err := suites.WriteXML(encoded); err != nil {
		return err
	}
	escaped, err := text.EscapeXML(encoded.Bytes())
	if err == nil {
		_, err = w.Write(escaped)
	}
	return err
}

func testcase(class, name string, findings []finding.Finding, change *Change) junit.Testcase {
	results := map[finding.Severity]*junit.Result{}
	var output []string
	if change != nil {
		output = append(output, text.ForXML(change.String()))
	}
	for _, detail := range change.Details() {
		output = append(output, text.ForXML(detail))
	}
	for _, f := range findings {
		line := f.Message
		if f.Location != nil {
			line = f.Location.String() + ": " + line
		}
		line = text.ForXML(line)
		if f.Severity == finding.Warning {
			output = append(output, "warning: "+line)
		} else if result := results[f.Severity]; result != nil {
			result.Data += "\n" + line
		} else {
			results[f.Severity] = &junit.Result{Message: text.ForXML(f.Message), Type: string(f.Reason), Data: line}
		}
	}
	c := junit.Testcase{Classname: text.ForXML(class), Name: text.ForXML(name)}
	c.Error, c.Failure = results[finding.Invalid], results[finding.Error]
	if unchecked := results[finding.Unchecked]; c.Error == nil && c.Failure == nil {
		c.Skipped = unchecked
	} else if unchecked != nil {
		output = append(output, "unchecked: "+unchecked.Data)
	}
	if output != nil {
		c.SystemOut = &junit.Output{Data: strings.Join(output, "\n")}
	}
	return c
}

package manifest

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

var (
	yamlError = regexp.MustCompile(`(?s)^.*?yaml: (?:line (\d+): )?(.*)`)
	// The library counts lines from 0 in its parser's errors, and from 1 in its scanner's.
	fromParser = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
	// For these, kubectl's library tells where it gave up, and the other where the fault began.
	noticedLate = regexp.MustCompile(`^(could not find expected ':'|found unexpected end of stream)`)
)

// place finds the line of a parser's error.
func (c *chunk) place(err error) Problem {
	var syntax utilyaml.JSONSyntaxError
	switch {
	case strings.Contains(err.Error(), "exceeded max depth"):
		return Problem{c.start(), errTooDeep.Error()}
	case errors.As(err, &syntax):
		return Problem{c.atOffset(int(syntax.Offset) - 1), "broken JSON: " + syntax.Err.Error()}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return Problem{c.atOffset(len(c.text)), "broken JSON: it ends too soon"}
	}
	line, words := parseYAMLError(err)
	if words == "" {
		return Problem{c.start(), err.Error()}
	}
	if _, err := c.tree(); err != nil && noticedLate.MatchString(words) {
		line, _ = parseYAMLError(err)
	}
	if line == 0 {
		return Problem{c.start(), "broken YAML: " + words}
	}
	return Problem{c.at(line), "broken YAML: " + words}
}

// Variable matches a ${VARIABLE} of clusterctl, Flux or envsubst, with any default that it has.
var Variable = regexp.MustCompile(`\$\{[A-Za-z_]\w*(?:[^{}\n]|\{[^{}\n]*\})*\}`)

// FillInAdvice ends a message about a variable.
const FillInAdvice = "with clusterctl generate, flux envsubst or envsubst"

// variableLine is a variable that stands for whole lines of YAML.
var variableLine = regexp.MustCompile(`(?m)^[ \t]*` + Variable.String() + `[ \t]*$`)

// withVariableHint tells if variables are the cause of a problem: the chunk parses with words in their place.
func (c *chunk) withVariableHint(p Problem) Problem {
	name := cmp.Or(Variable.FindString(p.Text), strings.TrimSpace(string(variableLine.Find(c.text))), string(Variable.Find(c.text)))
	if name == "" || !strings.HasPrefix(p.Message, "broken") {
		return p
	}
	// A parser of nodes expands no alias, so this needs no limit.
	if yaml.Unmarshal(Variable.ReplaceAll(variableLine.ReplaceAll(c.text, nil), []byte("1")), new(yaml.Node)) == nil {
		p.Message += "; " + name + " has not been substituted: fill in the variables first, " + FillInAdvice
	}
	return p
}

func parseYAMLError(err error) (line int, words string) {
	match := yamlError.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, ""
	}
	line, _ = strconv.Atoi(match[1])
	if fromParser.MatchString(match[2]) {
		line++
	}
	return line, match[2]
}

package manifest

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

var (
	yamlError = regexp.MustCompile(`(?s)^.*?yaml: (?:line (\d+): )?(.*)`)
	// The library counts lines from 0 in its parser's errors, and from 1 in its scanner's.
	fromParser = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
	// For these, kubectl's library tells where it gave up, and the other where the fault began.
	noticedLate = regexp.MustCompile(`^(could not find expected ':'|found unexpected end of stream)`)
)

// problem places a parser's error in the file.
func (c *chunk) problem(err error) Problem {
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
	if noticedLate.MatchString(words) {
		if _, err := c.tree(); err != nil {
			line, _ = parseYAMLError(err)
		}
	}
	if line == 0 {
		return Problem{c.start(), "broken YAML: " + words}
	}
	return Problem{c.at(line), "broken YAML: " + words}
}

func parseYAMLError(err error) (line int, words string) {
	match := yamlError.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, ""
	}
	if line, _ = strconv.Atoi(match[1]); fromParser.MatchString(match[2]) {
		line++
	}
	return line, match[2]
}

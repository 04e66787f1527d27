package preflight

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// ruleHeading starts the part of a denial that one of a policy engine's rules has written. An
	// engine has one webhook for all its rules. In turn: Gatekeeper's constraint, and Kyverno's two kinds of policy.
	ruleHeading = regexp.MustCompile(`(?m)^\[([\w.-]+)\] |^([\w.-]+):\n[ \t]|(?:^|; )Policy ([\w.-]+) (?:failed|error): `)
	// generatedPrefix is what those engines put before a rule's name when they make an admission policy of it.
	generatedPrefix = regexp.MustCompile(`^(gatekeeper|cpol|vpol)-`)
)

// dropIgnored takes the words of ignored rules out of a refusal. If that would
// leave none, it leaves the refusal whole and returns the names that cover it.
func (r *refusal) dropIgnored(ignore []string) (covering []string) {
	for _, name := range []string{r.source, r.binding, generatedPrefix.ReplaceAllString(r.binding, ""), generatedPrefix.ReplaceAllString(r.source, "")} {
		if name != "" && slices.Contains(ignore, name) {
			return []string{name}
		}
	}
	headings := ruleHeading.FindAllStringSubmatchIndex(r.words, -1)
	var kept []string
	for i, heading := range headings {
		end := len(r.words)
		if i+1 < len(headings) {
			end = headings[i+1][0]
		}
		if rule := string(ruleHeading.ExpandString(nil, "$1$2$3", r.words, heading)); slices.Contains(ignore, rule) {
			covering = append(covering, rule)
		} else {
			kept = append(kept, strings.TrimPrefix(r.words[heading[0]:end], "; "))
		}
	}
	if kept == nil {
		return slices.Compact(covering)
	}
	if covering != nil {
		r.words = strings.Join(kept, "\n")
		r.fields = fieldsIn(r.words)
	}
	return nil
}

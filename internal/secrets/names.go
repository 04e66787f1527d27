package secrets

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	word = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z]+`)
	// These are looked for in a name's words, joined and in lower case: anywhere, and at its end.
	secretParts   = []string{"password", "passwd", "passphrase", "secret", "token", "credential", "command", "userdata", "customdata", "cloudconfig", "additionalconfig", "configpatches", "strategicpatches"}
	secretEndings = []string{"script", "scripts", "apikey", "accesskey", "privatekey", "licensekey", "sshkey"}
	secretWords   = sets.New("pass", "pwd", "creds", "cmd", "pin", "psk", "dsn")
	// pointerWords end the name of something that only points to a secret, or describes one.
	pointerWords = sets.New("name", "names", "ref", "refs", "from", "file", "path", "dir", "namespace", "type", "format", "backend", "seconds", "ttl")
	// openKeys come before "key" in the names of keys that are no secret.
	openKeys = sets.New("public", "authorized", "topology", "label")

	// password finds one in a URL or in an argument.
	password = regexp.MustCompile(`(?i)://[^/\s:@]*:[^/\s@]+@|(passw(or)?d|token|secret|[-_]key)=[^\s{]`)
	// prose are the members that have several lines and are no file.
	prose = sets.New("description", "enabledIf", "message", "rule")

	templateAction = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	identifier     = regexp.MustCompile(`[A-Za-z][\w-]*`)
	// unnamedValue is a patch's path to the value of an argument or a variable, whose name it does not show.
	unnamedValue = regexp.MustCompile(`/\d+/value$`)
)

// suggestsSecret judges the name of a field, a variable, an argument or an environment variable.
func suggestsSecret(name string) bool {
	words := word.FindAllString(name, -1)
	for i := range words {
		words[i] = strings.ToLower(words[i])
	}
	last := len(words) - 1
	switch {
	case last < 0, pointerWords.Has(words[last]):
		return false
	case last > 0 && (words[last] == "key" || words[last] == "keys"):
		return !openKeys.Has(words[last-1])
	default:
		joined := strings.Join(words, "")
		return words[last] == "auth" || joined == "content" || joined == "data" || secretWords.HasAny(words...) ||
			slices.ContainsFunc(secretParts, func(part string) bool { return strings.Contains(joined, part) }) ||
			slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(joined, ending) })
	}
}

// looksSecret judges a value whose name says nothing. Text of several lines is a file, a script or a key.
func looksSecret(name, value string) bool {
	return strings.Contains(strings.TrimSpace(value), "\n") && !prose.Has(name) || holdsCredential(value)
}

// holdsCredential spares most text the regular expression, which is slow enough to be felt on a large class.
func holdsCredential(text string) bool {
	return strings.ContainsAny(text, "@=") && password.MatchString(text) || strings.Contains(strings.ToUpper(text), "PRIVATE KEY")
}

// tellsNothing is for the values of switches, such as that of enable-bootstrap-token-auth.
func tellsNothing(value string) bool { return value == "" || value == "true" || value == "false" }

// isReference recognises an object that only names a Secret.
func isReference(name string, object map[string]any) bool {
	for key := range object {
		if key != "name" && key != "key" && key != "namespace" {
			return false
		}
	}
	return object["name"] != nil && (name == "secret" || strings.HasSuffix(name, "Ref") || strings.HasSuffix(name, "Secret"))
}

// writesSecret judges the path of a class's patch.
func writesSecret(target string) bool {
	return unnamedValue.MatchString(target) || slices.ContainsFunc(strings.Split(target, "/"), suggestsSecret)
}

// templateHoldsSecret judges a patch's template by the names in the text that it writes.
func templateHoldsSecret(template string) bool {
	return holdsCredential(template) || slices.ContainsFunc(identifier.FindAllString(templateAction.ReplaceAllString(template, " "), -1), suggestsSecret)
}

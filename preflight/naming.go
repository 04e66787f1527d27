package preflight

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

// maxNamingText bounds a naming template, and each string that it computes.
// Cluster API allows 256 characters for the template, and keeps 63 of the name.
const maxNamingText = 1024

var (
	// loops finds the actions with which a template can repeat or recurse.
	loops = regexp.MustCompile(`\{\{-?\s*(range|template|block)\b`)
	// wideVerb finds a printf verb whose width or precision is over 999, or comes from an argument.
	wideVerb = regexp.MustCompile(`%[^a-zA-Z%]*(\*|[1-9]\d{3})`)

	errLongText = fmt.Errorf("it makes text of more than %d bytes", maxNamingText)
)

// boundedFuncs replace each built-in function that can return more than it was given.
var boundedFuncs = template.FuncMap{
	"html": bounded(template.HTMLEscaper), "js": bounded(template.JSEscaper), "urlquery": bounded(template.URLQueryEscaper),
	"print": bounded(fmt.Sprint), "println": bounded(fmt.Sprintln),
	"printf": func(format string, args ...any) (string, error) {
		if wideVerb.MatchString(format) {
			return "", errLongText
		}
		return bounded(func(args ...any) string { return fmt.Sprintf(format, args...) })(args...)
	},
}

func bounded(f func(...any) string) func(...any) (string, error) {
	return func(args ...any) (string, error) {
		if result := f(args...); len(result) <= maxNamingText {
			return result, nil
		}
		return "", errLongText
	}
}

// machineName fills in an owner's naming template. Parent is the object that
// makes the Machine, and variable is what the template calls it.
func machineName(owner *unstructured.Unstructured, cluster, variable, parent string) (string, error) {
	path := capi.KindOf(owner).NamingTemplate
	source := capi.StringAt(owner, path)
	if source == "" {
		return generatedName(parent, machineSuffix), nil
	}
	name, err := fillInName(source, map[string]any{
		"cluster": map[string]string{"name": cluster},
		variable:  map[string]string{"name": parent},
		"random":  machineSuffix,
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", strings.TrimPrefix(string(path), "spec."), err)
	}
	return shorten(name, machineSuffix), nil
}

// fillInName needs no child process: without loops, and with short strings, a short template is quick.
func fillInName(source string, data map[string]any) (string, error) {
	if len(source) > maxNamingText {
		return "", fmt.Errorf("it is longer than %d bytes", maxNamingText)
	}
	if loops.MatchString(source) {
		return "", errors.New("it has a loop")
	}
	parsed, err := template.New("").Option("missingkey=error").Funcs(boundedFuncs).Parse(source)
	if err != nil {
		return "", err
	}
	var name strings.Builder
	err = parsed.Execute(&name, data)
	return name.String(), err
}

func generatedName(prefix, suffix string) string { return shorten(prefix+"-"+suffix, suffix) }

// shorten cuts a generated name to the length of a label, as Cluster API does.
func shorten(name, suffix string) string {
	const limit = 63
	if len(name) <= limit {
		return name
	}
	return name[:limit-len(suffix)] + suffix
}

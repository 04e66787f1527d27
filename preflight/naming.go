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

// loops finds the actions with which a naming template could run for ever.
var loops = regexp.MustCompile(`\{\{-?\s*(range|template|block)\b`)

// machineName fills in an owner's naming template. Parent is the object that
// makes the Machine, and variable is what the template calls it.
func machineName(owner *unstructured.Unstructured, cluster, variable, parent string) (string, error) {
	source := capi.String(owner, "spec", "machineNaming", "template")
	if source == "" {
		return shorten(parent+"-"+machineSuffix, machineSuffix), nil
	}
	if loops.MatchString(source) {
		return "", errors.New("machineNaming.template has a loop")
	}
	var name strings.Builder
	parsed, err := template.New("").Option("missingkey=error").Parse(source)
	if err == nil {
		err = parsed.Execute(&name, map[string]any{
			"cluster": map[string]string{"name": cluster},
			variable:  map[string]string{"name": parent},
			"random":  machineSuffix,
		})
	}
	if err != nil {
		return "", fmt.Errorf("machineNaming.template: %w", err)
	}
	return shorten(name.String(), machineSuffix), nil
}

// shorten cuts a generated name to the length of a label, as Cluster API does.
func shorten(name, suffix string) string {
	const limit = 63
	if len(name) <= limit {
		return name
	}
	return name[:limit-len(suffix)] + suffix
}

package compat

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

var chartValues = promise{
	name:   "the chart's values",
	broken: nothingLost(acceptedValues),
	sabotage: []edit{
		{"charts/capiguard/values.schema.json", `"dashboard": {"type": "boolean"}`, `"dashboards": {"type": "boolean"}`},
		{"charts/capiguard/values.schema.json", `"enforce", "warn", "off"`, `"enforce", "warn"`},
		{"charts/capiguard/values.yaml", "createNamespace: true", "createNamespace: false"},
	},
	noticed: []string{
		".monitoring.dashboard can be of type boolean",
		".monitoring.dashboard has the default false",
		".mode can be off",
		".createNamespace has the default true",
	},
}

// schema is the part of JSON Schema that says which values Helm accepts.
type schema struct {
	Ref         string            `json:"$ref"`
	Definitions map[string]schema `json:"definitions"`
	Type        string            `json:"type"`
	Enum        []string          `json:"enum"`
	Properties  map[string]schema `json:"properties"`
	Items       *schema           `json:"items"`
}

// retuned values have defaults that follow each release.
var retuned = []string{".image.repository", ".image.tag", ".resources.requests"}

func acceptedValues(t *testing.T, tr tree) offer {
	var root schema
	var defaults any
	require.NoError(t, json.Unmarshal([]byte(tr.read(t, "charts/capiguard/values.schema.json")), &root))
	require.NoError(t, yaml.Unmarshal([]byte(tr.read(t, "charts/capiguard/values.yaml")), &defaults))

	facts := offer{}
	var add func(path string, s schema, byDefault any)
	add = func(path string, s schema, byDefault any) {
		if s.Ref != "" {
			s = root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
		}
		if s.Type != "" {
			facts.Insert(path + " can be of type " + s.Type)
		}
		for _, value := range s.Enum {
			facts.Insert(path + " can be " + value)
		}
		if s.Items != nil {
			add(path+"[]", *s.Items, nil)
		}
		if s.Properties == nil && byDefault != nil && !slices.Contains(retuned, path) {
			facts.Insert(fmt.Sprint(path, " has the default ", byDefault))
		}
		children, _ := byDefault.(map[string]any)
		for name, property := range s.Properties {
			add(path+"."+name, property, children[name])
		}
	}
	add("", root, defaults)
	return facts
}

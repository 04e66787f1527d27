package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/test/lab"
)

// storedByRelease is an object as a released server left it, with the spec that each write gave it.
func storedByRelease(name string) (object *unstructured.Unstructured, specs []string) {
	file := must(os.ReadFile(filepath.Join(env.Root, "history", "testdata", "whole-"+name+".json")))
	for _, spec := range gjson.GetBytes(file, "specs").Array() {
		specs = append(specs, spec.Raw)
	}
	return parse(gjson.GetBytes(file, "object").Raw)[0], specs
}

func TestEachReleasedFormatIsMigratedAtTheNextWriteAndCanBeUndone(t *testing.T) {
	long(t)
	s := alone(t).withoutHouseRules()
	pool, poolSpecs := storedByRelease("v1-machinedeployment")
	controlPlane, controlPlaneSpecs := storedByRelease("v1-bootstrap-history")
	template, templateSpecs := storedByRelease("v2-template")
	large, largeSpecs := storedByRelease("v2-large-cluster")
	const variable = `{name: %s, required: false, schema: {openAPIV3Schema: {type: string}}}`
	s.givenClass(topology().with(class,
		`spec: {variables: [{name: diskThroughput, required: true, schema: {openAPIV3Schema: {type: integer}}}, `+
			fmt.Sprintf(variable+", "+variable, "rootCAKey", "apiToken")+`]}`).get(class))
	s.given(shop().with(cluster, pausedCluster).without(kcp, md, configTemplate))

	// They get in as they are, as if the earlier server had stored them.
	start := s.stop(lab.Capiguard)
	s.given(manifests{template, pool, controlPlane, large})
	start()

	for _, test := range []struct {
		id       id
		revision int
		specs    []string
		field    kinds.Path
	}{
		{md, 1, poolSpecs, "spec.template"},
		{kcp, 2, controlPlaneSpecs, "spec.kubeadmConfigSpec"},
		{configTemplate, 1, templateSpecs, "spec.template"},
		{depot, 1, largeSpecs, "spec.topology.variables"},
	} {
		name := strings.ToLower(test.id.kind.Kind) + "/" + test.id.name
		shown := s.plugin("history "+name+" -o wide").exits(0, "(hidden").stdout
		assert.NotRegexp(t, `plain-\w+-(one|two)|digest:|<unobserved>`, shown)

		s.eventually("a write has migrated "+name, func(c *assert.CollectT) {
			annotations := s.edit(test.id, `metadata: {labels: {touched: `+unique("by")+`}}`).allowed().GetAnnotations()
			assert.True(c, strings.HasPrefix(annotations[history.Annotation], `{"v":3,`))
			assert.NotContains(c, annotations, history.BootstrapAnnotation)
			assert.NotContains(c, annotations[history.Annotation], "digest:")
		})
		undone := s.plugin(fmt.Sprintf("undo %s --to-revision=%d", name, test.revision)).exits(0, "rolled back")
		assert.NotRegexp(t, `plain-\w+-(one|two)|digest:|sealed:`, undone.stdout+undone.stderr)
		then := parse(`{kind: Any, spec: ` + test.specs[test.revision-1] + `}`)[0]
		assert.Equal(t, test.field.In(then.Object), test.field.In(s.get(test.id).Object), name)
	}
}

package status

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestAnImageIsFoundInAnyProvidersTemplate(t *testing.T) {
	machine := func(spec string) string { return `{template: {spec: ` + spec + `}}` }
	for name, test := range map[string]struct {
		spec string
		want map[string]string
	}{
		"AWS has an ID":            {machine(`{ami: {id: ami-1}, imageLookupOrg: ""}`), map[string]string{"ami.id": "ami-1"}},
		"its pools have one too":   {`{awsLaunchTemplate: {ami: {id: ami-1}}}`, map[string]string{"ami.id": "ami-1"}},
		"Azure nests it":           {machine(`{image: {marketplace: {sku: a}}}`), map[string]string{"image.marketplace.sku": "a"}},
		"GCP has a text":           {machine(`{image: projects/a/images/b}`), map[string]string{"image": "projects/a/images/b"}},
		"vSphere has a template":   {machine(`{template: ubuntu}`), map[string]string{"template": "ubuntu"}},
		"Proxmox has a number":     {machine(`{templateID: 100}`), map[string]string{"templateID": "100"}},
		"Metal3 has a URL":         {machine(`{image: {url: "http://a:b@host/c"}}`), map[string]string{"image.url": "http://host/c"}},
		"a template may name none": {machine(`{instanceType: large}`), nil},
	} {
		t.Run(name, func(t *testing.T) {
			template := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: a/v1, kind: A, spec: `+test.spec+`}`), template))
			assert.Equal(t, test.want, imageIn(template))
		})
	}
}

func TestAnImageIsShownWithoutCredentials(t *testing.T) {
	for image, want := range map[string]string{
		"https://ops:hunter2@host/a.img":    "https://host/a.img",
		"https://ops:hun/t@er2@host/a.img":  "https://host/a.img",
		"ops:hunter2@host/a.img":            "host/a.img",
		"https://host/a.img?sig=hunter2":    "https://host/a.img",
		"host/a.img?sig=hunter2":            "host/a.img",
		"https://ops:hun?ter2@host/a.img":   "<hidden>",
		"https://host/a?by=a@b&sig=hunter2": "<hidden>",
		"kindest/node:v1.34.3@sha256:0a1b":  "kindest/node:v1.34.3@sha256:0a1b",
		"capa-ami-?{{.K8sVersion}}-*":       "capa-ami-?{{.K8sVersion}}-*",
		"ami-0f3c9a7b5d1e24680":             "ami-0f3c9a7b5d1e24680",
	} {
		assert.Equal(t, want, withoutCredentials(image), image)
	}
}

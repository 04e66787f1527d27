package shipped

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// YAML writes objects as the documents of a manifest.
func YAML(objects ...runtime.Object) (manifest []byte, err error) {
	for _, object := range objects {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		document, err := yaml.Marshal(fields)
		if err != nil {
			return nil, err
		}
		manifest = fmt.Appendf(manifest, "---\n%s", document)
	}
	return manifest, nil
}

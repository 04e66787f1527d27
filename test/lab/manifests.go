package lab

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/capiguard/capiguard/test/lab/proc"
)

// Kustomize builds the kustomization in dir.
func Kustomize(dir string) ([]byte, error) {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, fmt.Errorf("building %s: %w", dir, err)
	}
	return resources.AsYaml()
}

// Decode reads a stream of YAML documents.
func Decode(manifests []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests))
	for {
		var object *unstructured.Unstructured
		switch err := decoder.Decode(&object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case object != nil:
			objects = append(objects, object)
		}
	}
}

// install applies objects, with their webhooks sent to port in place of a Service.
func (l *Lab) install(ctx context.Context, objects []*unstructured.Unstructured, port proc.Port) error {
	for _, object := range objects {
		hooks, _ := object.Object["webhooks"].([]any)
		if conversion, found, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "conversion", "webhook"); found {
			hooks = append(hooks, conversion)
		}
		for _, hook := range hooks {
			fields := hook.(map[string]any)
			path, _, _ := unstructured.NestedString(fields, "clientConfig", "service", "path")
			fields["clientConfig"] = map[string]any{
				"url":      "https://" + port.Address() + path,
				"caBundle": base64.StdEncoding.EncodeToString(l.CA),
			}
		}
		unstructured.RemoveNestedField(object.Object, "status")
		if err := l.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("lab"),
			client.ForceOwnership); err != nil {
			return fmt.Errorf("installing %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

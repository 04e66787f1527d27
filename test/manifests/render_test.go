// Package manifests tests config and the Helm chart, as far as that needs no cluster.
package manifests

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/capiguard/capiguard/test/lab"
)

const (
	root  = "../.."
	chart = root + "/charts/capiguard"
)

var (
	helm     = sync.OnceValues(func() (string, error) { return lab.Helm(context.Background(), os.Stderr) })
	promtool = sync.OnceValues(func() (string, error) { return lab.Promtool(context.Background(), os.Stderr) })
)

// execute returns what a tool prints. The error of a failed run holds all that it said.
func execute(t *testing.T, tool func() (string, error), stdin string, args ...string) ([]byte, error) {
	t.Helper()
	path, err := tool()
	require.NoError(t, err)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s%s", err, out, &stderr)
	}
	return out, nil
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(content)
}

// objects are manifests by "Kind/name".
type objects map[string]map[string]any

func (o objects) add(t *testing.T, manifests []byte) objects {
	t.Helper()
	decoded, err := lab.Decode(manifests)
	require.NoError(t, err)
	for _, object := range decoded {
		key := object.GetKind() + "/" + object.GetName()
		require.NotContains(t, o, key)
		o[key] = object.Object
	}
	return o
}

// typed fails on a field that the type lacks.
func typed[T any](t *testing.T, o objects, key string) *T {
	t.Helper()
	require.Contains(t, o, key)
	var object T
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(o[key], &object, true))
	return &object
}

// kustomized builds folders of config.
func kustomized(t *testing.T, dirs ...string) objects {
	t.Helper()
	all := objects{}
	for _, dir := range dirs {
		manifests, err := lab.Kustomize(filepath.Join(root, "config", dir))
		require.NoError(t, err)
		all.add(t, manifests)
	}
	return all
}

func template(t *testing.T, values string, flags ...string) ([]byte, error) {
	t.Helper()
	return execute(t, helm, values, append([]string{"template", "capiguard", chart, "--namespace=default", "--values=-"}, flags...)...)
}

// rendered is the chart with values, in YAML.
func rendered(t *testing.T, values string, flags ...string) objects {
	t.Helper()
	manifests, err := template(t, values, flags...)
	require.NoError(t, err)
	return objects{}.add(t, manifests)
}

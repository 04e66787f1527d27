package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	lua "github.com/yuin/gopher-lua"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
)

func healthFile(name string) string { return filepath.Join(env.Root, "examples", "health", name) }

// fluxHealth applies examples/health/flux.yaml by Flux's rules.
func fluxHealth(t require.TestingT, object *unstructured.Unstructured) string {
	if observed, found, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration"); found &&
		observed != object.GetGeneration() {
		return "InProgress"
	}
	var file struct {
		Spec struct{ HealthCheckExprs []map[string]string }
	}
	require.NoError(t, yaml.Unmarshal(must(os.ReadFile(healthFile("flux.yaml"))), &file))
	language := must(cel.NewEnv(cel.OptionalTypes()))
	for _, check := range file.Spec.HealthCheckExprs {
		if check["apiVersion"] != object.GetAPIVersion() || check["kind"] != object.GetKind() {
			continue
		}
		for _, step := range [][2]string{{"inProgress", "InProgress"}, {"failed", "Failed"}, {"current", "Current"}} {
			parsed, issues := language.Parse(check[step[0]])
			require.NoError(t, issues.Err())
			holds, _, err := must(language.Program(parsed)).Eval(object.Object)
			require.NoError(t, err, step[0])
			if holds.Value().(bool) {
				return step[1]
			}
		}
		return "InProgress"
	}
	return "no check"
}

// argoHealth runs examples/health/argocd.yaml without the string library, as Argo CD does.
func argoHealth(t require.TestingT, object *unstructured.Unstructured) (status, message string) {
	var file struct{ Data map[string]string }
	require.NoError(t, yaml.Unmarshal(must(os.ReadFile(healthFile("argocd.yaml"))), &file))
	vm := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer vm.Close()
	vm.Push(vm.NewFunction(lua.OpenBase))
	vm.Call(0, 0)
	vm.SetGlobal("obj", toLua(vm, object.Object))
	require.NoError(t, vm.DoString(file.Data["resource.customizations.health."+object.GroupVersionKind().Group+"_"+object.GetKind()]))
	return vm.GetField(vm.Get(-1), "status").String(), vm.GetField(vm.Get(-1), "message").String()
}

func toLua(vm *lua.LState, value any) lua.LValue {
	table := vm.NewTable()
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			table.RawSetString(key, toLua(vm, field))
		}
	case []any:
		for _, item := range value {
			table.Append(toLua(vm, item))
		}
	case string:
		return lua.LString(value)
	case int64:
		return lua.LNumber(value)
	case bool:
		return lua.LBool(value)
	default:
		return lua.LNil
	}
	return table
}

func assertHealth(t require.TestingT, object *unstructured.Unstructured, flux, argo, words string) {
	assert.Equal(t, flux, fluxHealth(t, object), "Flux on %s", capi.Title(object))
	status, message := argoHealth(t, object)
	assert.Equal(t, argo, status, "Argo CD on %s: %s", capi.Title(object), message)
	assert.Contains(t, message, words)
}

// awaitHealth waits for what Flux and Argo CD make of an object. The tests of living clusters call it at each stage.
func (s *sandbox) awaitHealth(i id, flux, argo, words string) {
	s.t.Helper()
	s.eventually(i.name+" reads "+flux+" and "+argo, func(c *assert.CollectT) {
		object, err := s.find(i)
		require.NoError(c, err)
		assertHealth(c, object, flux, argo, words)
	})
}

func TestHealthChecksWaitForAnObjectWithNoConditionsOfOurs(t *testing.T) {
	s := parallel(t)
	for _, object := range shop().only(cluster, kcp, md) {
		fresh := s.create(object, client.DryRunAll).allowed()
		require.NotContains(t, fresh.Object, "status")
		assertHealth(t, fresh, "InProgress", "Progressing", "waiting for")
	}

	s.given(shop().templatesFirst())
	s.await(kcp, converged, "False", "Bootstrapping")
	for _, i := range []id{cluster, kcp, md} {
		s.await(i, admissible, "True", "Admitted")
		s.awaitHealth(i, "InProgress", "Progressing", "")
		assertHealth(t, patched(s.get(i), `status: {conditions: null}`), "InProgress", "Progressing", "waiting for")
	}
}

func TestHealthChecksReportAMissingTemplate(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().without(mdTemplate, kcpTemplate))
	s.await(kcp, converged, "False", "Blocked")
	for i, template := range map[id]id{cluster: kcpTemplate, kcp: kcpTemplate, md: mdTemplate} {
		s.eventually(i.name+" is Degraded in both versions", func(c *assert.CollectT) {
			for _, version := range []id{i, v1beta1(i)} {
				status, message := argoHealth(c, s.get(version))
				assert.Equal(c, "Degraded", status)
				assert.Contains(c, message, "AWSMachineTemplate "+template.name+" does not exist")
			}
		})
	}
	s.awaitHealth(cluster, "Failed", "Degraded", "does not exist")
	s.awaitHealth(md, "Failed", "Degraded", "does not exist")

	s.given(shop().only(mdTemplate, kcpTemplate))
	for _, i := range []id{cluster, kcp, md} {
		s.awaitHealth(i, "InProgress", "Progressing", "")
	}
}

func TestHealthChecksPatchIntoArgoCDsConfigMap(t *testing.T) {
	s := parallel(t)
	s.kubectl(nil, "create", "configmap", "argocd-cm", "--from-literal=url=kept").exits(0)
	patched := s.kubectl(nil, "patch", "configmap", "argocd-cm", "--type=merge", "--patch-file", healthFile("argocd.yaml"), "-o=yaml").exits(0)
	data, _, err := unstructured.NestedStringMap(parse(patched.stdout)[0].Object, "data")
	require.NoError(t, err)
	assert.Len(t, data, 4)
	assert.Contains(t, data["resource.customizations.health.controlplane.cluster.x-k8s.io_KubeadmControlPlane"], converged)
}

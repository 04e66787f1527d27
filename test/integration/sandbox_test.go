package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
)

// patience bounds a wait, on a busy machine with the race detector on. It says
// nothing about speed: the benchmarks do.
const (
	patience = 2 * time.Minute
	tick     = 200 * time.Millisecond
)

// sandbox is a test's namespace, under the house rules.
type sandbox struct {
	t  testing.TB
	ns string
}

var serial atomic.Int32

func unique(prefix string) string { return fmt.Sprintf("%s-%d", prefix, serial.Add(1)) }

// parallel is a sandbox for a test that disturbs no other.
func parallel(t *testing.T) *sandbox {
	t.Parallel()
	return alone(t)
}

func alone(t testing.TB) *sandbox {
	// As long as the word NAMESPACE, which stands for it in the tables of golden files.
	s := &sandbox{t: t, ns: fmt.Sprintf("test-%04d", serial.Add(1))}
	require.NoError(t, env.Client.Create(t.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: s.ns, Labels: map[string]string{"house-rules": "on"}},
	}))
	t.Cleanup(s.clear)
	return s
}

// clear takes away what would keep the controllers busy. The lab has no
// namespace controller, and nothing here needs an orderly deletion.
func (s *sandbox) clear() {
	ctx := context.Background()
	for _, kind := range []schema.GroupVersionKind{capi.Cluster, kcp.kind, md.kind, capi.MachineSet, capi.Machine} {
		list := capi.NewList(kind)
		_ = env.Client.List(ctx, list, client.InNamespace(s.ns))
		for _, object := range list.Items {
			_ = env.Client.Delete(ctx, &object)
			_ = env.Client.Patch(ctx, &object, mergePatch(`metadata: {finalizers: null}`))
		}
	}
}

func mergePatch(text string) client.Patch {
	return client.RawPatch(types.MergePatchType, must(yaml.YAMLToJSON([]byte(text))))
}

func (s *sandbox) object(i id) *unstructured.Unstructured {
	object := capi.New(i.kind)
	object.SetNamespace(s.ns)
	object.SetName(i.name)
	return object
}

func (s *sandbox) find(i id) (*unstructured.Unstructured, error) {
	object := s.object(i)
	return object, env.Client.Get(s.t.Context(), client.ObjectKeyFromObject(object), object)
}

func (s *sandbox) get(i id) *unstructured.Unstructured {
	s.t.Helper()
	object, err := s.find(i)
	require.NoError(s.t, err)
	return object
}

func (s *sandbox) list(kind schema.GroupVersionKind, options ...client.ListOption) []unstructured.Unstructured {
	list := capi.NewList(kind)
	assert.NoError(s.t, env.Client.List(s.t.Context(), list, append(options, client.InNamespace(s.ns))...))
	return list.Items
}

func (s *sandbox) remove(i id) {
	s.t.Helper()
	require.NoError(s.t, env.Client.Delete(s.t.Context(), s.object(i)))
}

// label sets a label on the namespace. The value null removes it.
func (s *sandbox) label(key, value string) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.ns}}
	require.NoError(s.t, env.Client.Patch(s.t.Context(), namespace, mergePatch(fmt.Sprintf(`metadata: {labels: {%s: %s}}`, key, value))))
}

func (s *sandbox) withoutHouseRules() *sandbox {
	s.label("house-rules", "null")
	return s
}

func (s *sandbox) eventually(what string, check func(c *assert.CollectT)) {
	s.t.Helper()
	require.EventuallyWithT(s.t, check, patience, tick, "waiting until %s", what)
}

// await waits for a condition on the current generation of an object.
func (s *sandbox) await(i id, conditionType string, status metav1.ConditionStatus, reason string) (found metav1.Condition) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%s on %s is %s", conditionType, i.name, reason), func(c *assert.CollectT) {
		object, err := s.find(i)
		require.NoError(c, err)
		condition := meta.FindStatusCondition(capi.Conditions(object), conditionType)
		require.NotNil(c, condition)
		assert.Equal(c, string(status)+"/"+reason, string(condition.Status)+"/"+condition.Reason, condition.Message)
		assert.Equal(c, object.GetGeneration(), condition.ObservedGeneration)
		found = *condition
	})
	return found
}

// outcome is the API server's answer to a write.
type outcome struct {
	t        testing.TB
	object   *unstructured.Unstructured
	err      error
	warnings []string
}

func (o *outcome) HandleWarningHeaderWithContext(_ context.Context, _ int, _, warning string) {
	o.warnings = append(o.warnings, warning)
}

func (s *sandbox) write(object *unstructured.Unstructured, send func(client.Client) error) *outcome {
	o := &outcome{t: s.t, object: object}
	config := rest.CopyConfig(env.Config)
	config.WarningHandlerWithContext = o
	object.SetNamespace(s.ns)
	o.err = send(must(client.New(config, client.Options{Scheme: env.Client.Scheme(), Mapper: env.Client.RESTMapper()})))
	return o
}

func (s *sandbox) create(object *unstructured.Unstructured, options ...client.CreateOption) *outcome {
	object = object.DeepCopy()
	return s.write(object, func(c client.Client) error { return c.Create(s.t.Context(), object, options...) })
}

// edit sends a merge patch, written in YAML.
func (s *sandbox) edit(i id, patch string, options ...client.PatchOption) *outcome {
	object := s.object(i)
	return s.write(object, func(c client.Client) error { return c.Patch(s.t.Context(), object, mergePatch(patch), options...) })
}

// given creates the objects that a test starts from.
func (s *sandbox) given(objects manifests) {
	s.t.Helper()
	for _, object := range objects {
		s.create(object).allowed()
	}
}

// givenDespite creates objects that would be refused.
func (s *sandbox) givenDespite(objects manifests) {
	s.t.Helper()
	s.label("capiguard.io/preflight", "warn")
	s.given(objects)
	s.label("capiguard.io/preflight", "null")
}

func (o *outcome) allowed() *unstructured.Unstructured {
	o.t.Helper()
	require.NoError(o.t, o.err)
	return o.object
}

func (o *outcome) silent() *unstructured.Unstructured {
	o.t.Helper()
	require.NoError(o.t, o.err)
	assert.Empty(o.t, o.warnings)
	return o.object
}

func (o *outcome) warned(words ...string) {
	o.t.Helper()
	require.NoError(o.t, o.err)
	assertHolds(o.t, strings.Join(o.warnings, "\n"), append(words, "capiguard: ")...)
}

func (o *outcome) refused(words ...string) {
	o.t.Helper()
	var status *apierrors.StatusError
	require.ErrorAs(o.t, o.err, &status, "warnings: %v", o.warnings)
	assert.EqualValues(o.t, http.StatusForbidden, status.ErrStatus.Code)
	assertHolds(o.t, o.err.Error(), append(words, "preflight.capiguard.io", "capiguard.io/preflight: warn")...)
	require.NotNil(o.t, status.ErrStatus.Details)
	assert.NotEmpty(o.t, status.ErrStatus.Details.Causes)
}

func assertHolds(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		assert.Contains(t, text, word)
	}
}

// run is what a program printed, and how it exited.
type run struct {
	t              testing.TB
	stdout, stderr string
	code           int
}

func (s *sandbox) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	bin := filepath.Dir(env.Kubectl())
	cmd.Env = append(os.Environ(), "KUBECONFIG="+env.Kubeconfig(), "KUBECACHEDIR="+filepath.Join(bin, "..", "cache"),
		"PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (s *sandbox) run(cmd *exec.Cmd) run {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); !errors.As(err, &exit) {
		require.NoError(s.t, err)
	}
	return run{s.t, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// kubectl runs in the sandbox's namespace, with file, if any, as its -f.
func (s *sandbox) kubectl(file fmt.Stringer, args ...string) run {
	s.t.Helper()
	cmd := s.command(env.Kubectl(), append(args, "--namespace", s.ns)...)
	if file != nil {
		cmd.Args, cmd.Stdin = append(cmd.Args, "-f", "-"), strings.NewReader(file.String())
	}
	return s.run(cmd)
}

// verbatim is a file that goes to a program as it is.
type verbatim string

func (v verbatim) String() string { return string(v) }

// exits checks the exit code, and that the output holds words.
func (r run) exits(code int, words ...string) run {
	r.t.Helper()
	require.Equal(r.t, code, r.code, "stdout:\n%s\nstderr:\n%s", r.stdout, r.stderr)
	assertHolds(r.t, r.stdout+r.stderr, words...)
	return r
}

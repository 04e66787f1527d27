package integration

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/test/lab"
)

// workers is the least that an undo needs.
// workersInCluster is the example with no control plane.
func workersInCluster() manifests {
	return shop().without(kcp, kcpTemplate).with(cluster, `spec: {controlPlaneRef: null}`).templatesFirst()
}

func workers() manifests { return shop().only(mdTemplate, configTemplate, md) }

func both(patches ...string) string { return "{" + strings.Join(patches, ", ") + "}" }

func annotated(key, value string) string {
	return fmt.Sprintf(`metadata: {annotations: {%s: %+q}}`, key, value)
}

func because(cause string) string { return annotated(history.CauseAnnotation, cause) }

// backdated is a backup of an owner whose revisions, the oldest first, are so many days old.
func (s *sandbox) backdated(i id, days ...int) *unstructured.Unstructured {
	h := s.history(i)
	for n, age := range days {
		h.Revisions[len(days)-1-n].Time = time.Now().UTC().Truncate(time.Second).AddDate(0, 0, -age)
	}
	return patched(s.exported(i), annotated(history.Annotation, string(must(json.Marshal(h)))))
}

func TestAMissingObjectExitsWith2AndNamesTheNamespace(t *testing.T) {
	s := parallel(t)
	s.plugin("history md/absent").exits(2, "error: in the namespace "+s.ns+`: machinedeployments.cluster.x-k8s.io "absent" not found`)
}

func TestThePluginTakesKubectlsFlags(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(md))
	config := must(clientcmd.LoadFromFile(env.Kubeconfig()))
	here := config.Contexts[config.CurrentContext]
	config.Clusters["down"] = &clientcmdapi.Cluster{Server: "https://127.0.0.1:1"}
	config.Contexts["down"] = &clientcmdapi.Context{Cluster: "down"}
	config.Contexts["shop"] = &clientcmdapi.Context{Cluster: here.Cluster, AuthInfo: here.AuthInfo, Namespace: s.ns}
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, file))
	with := func(flags ...string) run {
		return s.run(s.command(env.Kubectl(), append([]string{"capiguard", "history", "md/shop-workers", "--kubeconfig", file}, flags...)...))
	}

	with("--context", "shop").exits(0, "Initial")
	with("--context", "shop", "-n", "default").exits(2, "in the namespace default", "not found")
	with("--context", "shop", "--as", "nobody").exits(2, `User "nobody" cannot get`)
	with("--context", "down").exits(2, "no cluster at https://127.0.0.1:1")
}

func TestThePluginWorksWithOurServerStopped(t *testing.T) {
	s := alone(t)
	s.given(append(workers(), shop().get(cluster)))
	s.edit(md, tier("batch")).allowed()

	restart := s.stop(lab.Capiguard)
	s.edit(md, tier("gpu")).allowed()
	s.given(manifests{copyOf(md, "adopted")})
	assert.Regexp(t, "md/shop-workers +3 +<unknown> +<unobserved>", s.plugin("history cluster/shop").
		exits(0, "md/adopted has no history yet").stdout)
	s.plugin("undo md/shop-workers --to-revision=1").exits(0)
	assert.Equal(t, "web", tierOf(s.get(md)))

	restart()
	s.edit(md, `spec: {replicas: 3}`).allowed()
	assert.Equal(t, []string{"3 InPlace unobserved", "2 InPlace", "1 Initial"}, s.revisions(md))

	adopted := md.named("adopted")
	s.edit(configTemplate, `spec: {template: {spec: {preKubeadmCommands: [date]}}}`).allowed()
	s.edit(adopted, tier("batch")).allowed()
	assert.Zero(t, s.history(adopted).Revisions[1].Time)
	s.plugin("undo md/adopted").exits(0, "Warning: KubeadmConfigTemplate shop-workers was edited, perhaps after revision 1")
}

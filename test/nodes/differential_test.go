package nodes

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	"github.com/capiguard/capiguard/internal/startup"
)

var (
	releases = flag.String("releases", "1.31.4,1.34.3", "The releases of conda-forge's kubernetes-server to run, from 1.31 on.")
	draws    = flag.Int("draws", 100, "How many settings to draw for each release.")
	seed     = flag.Uint64("seed", 1, "The seed of the draws.")
)

func TestWeNeverCallAnErrorWhatAProgramAccepts(t *testing.T) {
	words := &vocabulary{typed: map[startup.Program][]string{}, files: map[startup.Program][]string{}}
	var hosts []*host
	for release := range strings.SplitSeq(*releases, ",") {
		hosts = append(hosts, newHost(t, release))
		words.learn(t, hosts[len(hosts)-1])
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	var tried, refused, caught int
	for _, h := range hosts {
		trials := reported(h)
		for range *draws {
			trials = append(trials, words.draw(random, h))
		}
		for _, trial := range trials {
			errors, refusal := h.errorsIn(t, trial), h.refusal(t, trial.program, trial.settings)
			what := fmt.Sprint(trial.program, " ", h.version, " ", trial.settings)
			tried++
			if refusal == "" {
				assert.Empty(t, errors, "%s starts", what)
				continue
			}
			require.NotEmpty(t, trial.settings, "%s must start: %s", what, refusal)
			if refused++; len(errors) > 0 {
				caught++
			} else {
				t.Logf("missed: %s: %.250s", what, refusal)
			}
		}
	}
	t.Logf("%d trials, of which the programs refused %d. We caught %d: %.1f%%", tried, refused, caught, 100*float64(caught)/float64(refused))
	assert.Greater(t, 100*caught, 90*refused, "the share that we catch has fallen")
}

// errorsIn are the problems for which we would refuse a control plane with the settings of a trial.
func (h *host) errorsIn(t *testing.T, trial trial) []startup.Problem {
	var args []bootstrapv1.Arg
	gates := map[string]bool{}
	for _, setting := range trial.settings {
		name, value, _ := strings.Cut(setting, "=")
		args, gates[name] = append(args, bootstrapv1.Arg{Name: name, Value: &value}), value == "true"
	}
	config := &bootstrapv1.KubeadmConfigSpec{}
	cluster, volumes := &config.ClusterConfiguration, []bootstrapv1.HostPathMount{{MountPath: h.mounted}}
	switch trial.program {
	case startup.APIServer:
		cluster.APIServer = bootstrapv1.APIServer{ExtraArgs: args, ExtraVolumes: volumes}
	case startup.ControllerManager:
		cluster.ControllerManager = bootstrapv1.ControllerManager{ExtraArgs: args, ExtraVolumes: volumes}
	case startup.Scheduler:
		cluster.Scheduler = bootstrapv1.Scheduler{ExtraArgs: args, ExtraVolumes: volumes}
	case startup.Kubelet:
		config.JoinConfiguration.NodeRegistration.KubeletExtraArgs = args
	case startup.Kubeadm:
		cluster.FeatureGates = gates
	}
	problems, err := startup.Judge(startup.Node{Config: *config, Version: h.version, IsControlPlane: true})
	require.NoError(t, err)
	return slices.DeleteFunc(problems, func(p startup.Problem) bool { return p.Deprecated || p.Doubt != "" })
}

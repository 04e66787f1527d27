// Package startup says whether the programs of a node would start with the settings in a kubeadm configuration.
// Its facts are tables that were taken from each minor version's own code. It makes no API call.
//
// A problem never quotes a value, which may be a secret. It quotes only names and paths.
package startup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
)

// Program is one that kubeadm configures, or kubeadm itself.
type Program string

// The programs.
const (
	APIServer         Program = "kube-apiserver"
	ControllerManager Program = "kube-controller-manager"
	Scheduler         Program = "kube-scheduler"
	Kubelet           Program = "kubelet"
	Kubeadm           Program = "kubeadm"
)

// Node is a Machine that is about to be made.
type Node struct {
	Config bootstrapv1.KubeadmConfigSpec
	// Version is that of Kubernetes, such as v1.34.3.
	Version        string
	IsControlPlane bool
	// ClusterIsUp says that the node joins, so that it does not read initConfiguration.
	ClusterIsUp bool
}

// Problem is a setting that a program refuses, or that is deprecated.
type Problem struct {
	Program Program
	// Field is the setting's place in the configuration, such as clusterConfiguration.apiServer.extraArgs[2].
	Field kinds.Path
	// Setting names it, such as "the feature gate CSIMigration". It is the same in every version.
	Setting string
	// Fault follows Setting in a sentence, and Cure is a sentence of its own.
	Fault, Cure string
	// Doubt says why the node may start all the same, or is "".
	Doubt string
	// Deprecated says that the setting still works.
	Deprecated bool
}

// List names the list or the map that holds the setting, such as apiServer.extraArgs.
func (p Problem) List() string {
	list, _, _ := strings.Cut(strings.TrimPrefix(string(p.Field), "clusterConfiguration."), "[")
	return strings.Replace(list, ".nodeRegistration.", "'s ", 1)
}

// IsOfSameSetting reports whether two problems are about one setting, whatever is wrong with it.
func (p Problem) IsOfSameSetting(other Problem) bool {
	return p.Setting == other.Setting && p.List() == other.List()
}

// IsLike reports whether another problem is about the same setting, and at least as grave.
func (p Problem) IsLike(other Problem) bool {
	return p.IsOfSameSetting(other) && !other.Deprecated && (other.Doubt == "" || p.Doubt != "")
}

// WorkerSettings is the one field of a worker's configuration that can have a problem.
const WorkerSettings kinds.Path = "joinConfiguration.nodeRegistration.kubeletExtraArgs"

// Settings are the fields that can have a problem, or that say which files a program has. The others can only cast doubt on one.
var Settings = []kinds.Path{
	WorkerSettings, "initConfiguration.nodeRegistration.kubeletExtraArgs",
	"clusterConfiguration.featureGates", "clusterConfiguration.certificatesDir",
	"clusterConfiguration.apiServer.extraArgs", "clusterConfiguration.apiServer.extraVolumes",
	"clusterConfiguration.controllerManager.extraArgs", "clusterConfiguration.controllerManager.extraVolumes",
	"clusterConfiguration.scheduler.extraArgs", "clusterConfiguration.scheduler.extraVolumes",
}

// Judge returns the problems of a node, in the order of its configuration.
func Judge(node Node) (problems []Problem, _ error) {
	commands, kubeadmGates := commandLines(node), node.Config.ClusterConfiguration.FeatureGates
	if !node.IsControlPlane {
		kubeadmGates = nil // A worker takes the cluster's configuration from the control plane.
	}
	if len(commands)+len(kubeadmGates) == 0 {
		return nil, nil
	}
	release, err := version.ParseSemantic(node.Version)
	if err != nil {
		return nil, fmt.Errorf("the version %q, for which capiguard has %w", node.Version, ErrNoTable)
	}
	t, err := tableFor(release)
	if err != nil {
		return nil, err
	}
	scripts := scriptsOf(&node.Config)
	for _, command := range append(commands, commandLine{program: Kubeadm, isUnread: node.ClusterIsUp}) {
		j := &judge{commandLine: command, table: t, release: release, scripts: scripts}
		j.flags()
		j.gates()
		j.pairs()
		j.files()
		if command.program == Kubeadm {
			for _, name := range slices.Sorted(maps.Keys(kubeadmGates)) {
				j.kubeadmGate(name)
			}
		}
		problems = append(problems, j.problems...)
	}
	return problems, nil
}

// judge gathers the problems of one command line.
type judge struct {
	commandLine
	table    *table
	release  *version.Version
	scripts  scripts
	problems []Problem
}

// refuse notes that the program refuses an argument.
func (j *judge) refuse(arg argument, p Problem) {
	p.Program, p.Field, p.Setting = j.program, arg.field, cmp.Or(p.Setting, "the flag "+arg.name)
	p.Doubt = cmp.Or(j.doubtAbout(arg), p.Doubt)
	if !slices.ContainsFunc(j.problems, func(known Problem) bool { return known.Setting == p.Setting && known.Fault == p.Fault }) {
		j.problems = append(j.problems, p)
	}
}

func (j *judge) deprecate(arg argument, setting string) {
	j.refuse(arg, Problem{Setting: setting, Fault: "is deprecated", Cure: "Plan to remove it", Deprecated: true})
}

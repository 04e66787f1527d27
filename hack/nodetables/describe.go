//go:build ignore

// This program is built against one release of k8s.io/kubernetes, in a module of its own.
// It asks that release's programs what they take, and prints their table for internal/startup.
package main

import (
	"encoding/json"
	"log"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubeadmfeatures "k8s.io/kubernetes/cmd/kubeadm/app/features"
	_ "k8s.io/kubernetes/cmd/kubelet/app" // It brings in the flags of cAdvisor.
	kubeletoptions "k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"
	apiserveroptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
)

type flag struct {
	Type       string `json:"type"`
	Deprecated bool   `json:"deprecated,omitempty"`
}

type gate struct {
	Default    bool                  `json:"default,omitempty"`
	Locked     bool                  `json:"locked,omitempty"`
	Deprecated bool                  `json:"deprecated,omitempty"`
	Needs      []featuregate.Feature `json:"needs,omitempty"`
}

func main() {
	table := map[string]any{
		"version": os.Args[1],
		"flags": map[string]map[string]flag{
			// This one goes first, since it sets a gate's default, which a second program would have fixed already.
			"kube-controller-manager": flagsIn(controllermanager.NewControllerManagerCommand().Flags()),
			"kube-apiserver":          flagsIn(apiserver.NewAPIServerCommand().Flags()),
			"kube-scheduler":          flagsIn(scheduler.NewSchedulerCommand().Flags()),
			"kubelet":                 withWindowsFlags(flagsIn(kubeletFlags()), os.Args[2]),
		},
		"gates":        gates(),
		"kubeadmGates": kubeadmGates(),
		"names":        names(),
	}
	if err := json.NewEncoder(os.Stdout).Encode(table); err != nil {
		log.Fatal(err)
	}
}

// kubeletFlags are those that the kubelet parses by itself, and so keeps from its command.
func kubeletFlags() *pflag.FlagSet {
	set := pflag.NewFlagSet("kubelet", pflag.ExitOnError)
	set.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	config, err := kubeletoptions.NewKubeletConfiguration()
	if err != nil {
		log.Fatal(err)
	}
	kubeletoptions.NewKubeletFlags().AddFlags(set)
	kubeletoptions.AddKubeletConfigFlags(set, config)
	kubeletoptions.AddGlobalFlags(set)
	set.Bool("help", false, "")
	return set
}

var definesFlag = regexp.MustCompile(`fs\.(\w+)Var\(&[\w.]+, "([\w-]+)"`)

// withWindowsFlags adds those that only a kubelet for Windows has. That cannot be run here, so they are read from its source.
func withWindowsFlags(flags map[string]flag, sourceFile string) map[string]flag {
	source, err := os.ReadFile(sourceFile)
	definitions := definesFlag.FindAllStringSubmatch(string(source), -1)
	if len(definitions) == 0 {
		log.Fatalf("found no flag in %s: %v", sourceFile, err)
	}
	for _, definition := range definitions {
		flags[definition[2]] = flag{Type: strings.ToLower(definition[1])}
	}
	return flags
}

func flagsIn(set *pflag.FlagSet) map[string]flag {
	logs.AddFlags(set) // Each program's main adds those that it lacks.
	flags := map[string]flag{}
	set.VisitAll(func(f *pflag.Flag) {
		deprecated := f.Deprecated != "" || strings.HasPrefix(f.Usage, "DEPRECATED")
		// The kubelet calls every flag deprecated that its configuration file has too, and removes none of them for that.
		deprecated = deprecated && !strings.Contains(f.Deprecated, "should be set via the config file")
		flags[strings.ReplaceAll(f.Name, "_", "-")] = flag{typeOf(f.Value), deprecated}
	})
	return flags
}

// typeOf is the type that the help gives, unless several parsers share that name. Then it is the parser's.
func typeOf(value pflag.Value) string {
	if parser := reflect.Indirect(reflect.ValueOf(value)).Type(); parser.PkgPath() == reflect.TypeFor[cliflag.Tristate]().PkgPath() &&
		!strings.HasSuffix(parser.Name(), "TrackerValue") {
		return parser.Name()
	}
	return value.Type()
}

// gates are those of all the programs together. They differ in a handful.
func gates() map[featuregate.Feature]gate {
	var needs map[featuregate.Feature][]featuregate.Feature
	if newer, ok := feature.DefaultFeatureGate.(interface {
		Dependencies() map[featuregate.Feature][]featuregate.Feature
	}); ok {
		needs = newer.Dependencies()
	}
	all := map[featuregate.Feature]gate{}
	for name, spec := range feature.DefaultMutableFeatureGate.GetAll() {
		all[name] = gate{spec.Default, spec.LockToDefault, spec.PreRelease == featuregate.Deprecated, needs[name]}
	}
	return all
}

// kubeadmGates are never locked: kubeadm takes either value of any gate that it knows.
func kubeadmGates() map[string]gate {
	all := map[string]gate{}
	for name, spec := range kubeadmfeatures.InitFeatureGates {
		all[name] = gate{Default: spec.Default, Deprecated: spec.PreRelease == featuregate.Deprecated}
	}
	return all
}

func names() map[string][]string {
	plugins := admission.NewPlugins()
	server.RegisterAllAdmissionPlugins(plugins)
	apiserveroptions.RegisterAllAdmissionPlugins(plugins)
	all := map[string][]string{
		"admission plugin":        plugins.Registered(),
		"audit mode":              serveroptions.AllowedModes,
		"authorization mode":      modes.AuthorizationModeChoices,
		"cipher suite":            cliflag.TLSCipherPossibleValues(),
		"controller":              slices.AppendSeq(controllermanager.KnownControllers(), maps.Keys(controllermanager.ControllerAliases())),
		"kubelet label":           kubeletapis.KubeletLabels(),
		"kubelet label namespace": kubeletapis.KubeletLabelNamespaces(),
		"TLS version":             cliflag.TLSPossibleVersions(),
	}
	for _, list := range all {
		slices.Sort(list)
	}
	return all
}

package startup

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
)

// commandLine is what a configuration adds to the arguments that kubeadm gives a program.
type commandLine struct {
	program Program
	args    []argument
	// mounts are the files and folders that the program's container has. The kubelet has no container.
	mounts []string
	// isPatched says that kubeadm may patch the program's manifest or configuration.
	isPatched bool
	// isUnread says that only kubeadm init would refuse the settings, and that it has been run.
	isUnread bool
}

type argument struct {
	name, value string
	field       kinds.Path
	// isOpaque says that the program may get another value, such as one that cloud-init fills in.
	isOpaque bool
}

// commandLines are those of a node's programs that have extra arguments.
func commandLines(node Node) []commandLine {
	config := &node.Config
	first, join := config.InitConfiguration, config.JoinConfiguration
	lines := []commandLine{kubeletOf("joinConfiguration", join.NodeRegistration, patches(config, join.Patches, "kubeletconfiguration"))}
	if node.IsControlPlane {
		kubelet := kubeletOf("initConfiguration", first.NodeRegistration, patches(config, first.Patches, "kubeletconfiguration"))
		kubelet.isUnread = node.ClusterIsUp
		lines = slices.Concat(staticPods(config), []commandLine{kubelet}, lines)
	}
	return slices.DeleteFunc(lines, func(line commandLine) bool { return len(line.args) == 0 })
}

// caFolders are mounted wherever the host has them. The programs' images have certificates there too.
var caFolders = []string{"/etc/ssl", "/etc/pki", "/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates"}

func staticPods(config *bootstrapv1.KubeadmConfigSpec) []commandLine {
	pod := func(program Program, field kinds.Path, args []bootstrapv1.Arg, volumes []bootstrapv1.HostPathMount, own ...string) commandLine {
		line := commandLine{program: program, args: argumentsAt("clusterConfiguration."+field+".extraArgs", args)}
		line.isPatched = patches(config, config.InitConfiguration.Patches, program) || patches(config, config.JoinConfiguration.Patches, program)
		line.mounts = slices.Concat(own, caFolders)
		for _, volume := range volumes {
			line.mounts = append(line.mounts, volume.MountPath)
		}
		return line
	}
	cluster := config.ClusterConfiguration
	server, manager, scheduler, etcd := cluster.APIServer, cluster.ControllerManager, cluster.Scheduler, cluster.Etcd.External
	certificates := cmp.Or(cluster.CertificatesDir, "/etc/kubernetes/pki")
	plugins := "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	for _, arg := range manager.ExtraArgs {
		if arg.Name == "flex-volume-plugin-dir" {
			plugins = ptr.Deref(arg.Value, "")
		}
	}
	return []commandLine{
		pod(APIServer, "apiServer", server.ExtraArgs, server.ExtraVolumes,
			certificates, path.Dir(etcd.CAFile), path.Dir(etcd.CertFile), path.Dir(etcd.KeyFile)),
		pod(ControllerManager, "controllerManager", manager.ExtraArgs, manager.ExtraVolumes,
			certificates, plugins, "/etc/kubernetes/controller-manager.conf"),
		pod(Scheduler, "scheduler", scheduler.ExtraArgs, scheduler.ExtraVolumes, "/etc/kubernetes/scheduler.conf"),
	}
}

// kubeletOf reads the arguments as they come out of systemd's environment file, which strips quotes and splits at spaces.
func kubeletOf(field kinds.Path, registration bootstrapv1.NodeRegistrationOptions, isPatched bool) commandLine {
	args := argumentsAt(field+".nodeRegistration.kubeletExtraArgs", registration.KubeletExtraArgs)
	for i, arg := range args {
		args[i].value = strings.NewReplacer(`"`, "", "'", "").Replace(strings.TrimRight(arg.value, " "))
		args[i].isOpaque = arg.isOpaque || strings.ContainsAny(args[i].value, " \t\r\n\\")
	}
	return commandLine{program: Kubelet, args: args, isPatched: isPatched}
}

func argumentsAt(list kinds.Path, written []bootstrapv1.Arg) (args []argument) {
	for i, arg := range written {
		name, value, _ := strings.Cut(arg.Name+"="+ptr.Deref(arg.Value, ""), "=")
		if !isFilledIn(name) {
			field := kinds.Path(fmt.Sprintf("%s[%d]", list, i))
			args = append(args, argument{strings.ReplaceAll(name, "_", "-"), value, field, isFilledIn(value)})
		}
	}
	return args
}

// isFilledIn reports whether cloud-init, a shell or the kubelet may replace a part of a text.
func isFilledIn(s string) bool {
	return strings.Contains(s, "$") || strings.Contains(s, "{{") || strings.Contains(s, "{%")
}

// named returns the arguments that set a flag.
func (c commandLine) named(name string) []argument {
	return slices.DeleteFunc(slices.Clone(c.args), func(arg argument) bool { return arg.name != name })
}

func (c commandLine) sets(name string) bool { return len(c.named(name)) > 0 }

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/test/lab/proc"
)

// addressFlags are the server's listeners. By default each binds every interface.
var addressFlags = []string{"--webhook-addr", "--diagnostics-address", "--health-addr"}

// Pod stands in for a kubelet: it is our server, run from a pod's spec. The
// arguments are the spec's own, with each container port moved to a free one on
// loopback and the mount path to a folder. A kubeconfig holds the account's token.
type Pod struct {
	*proc.Process
	// Container is the one that runs.
	Container corev1.Container

	lab    *Lab
	client client.Client
	ports  map[int32]proc.Port
	secret client.ObjectKey
	volume string
}

// NewPod prepares a process for a spec with one container and one Secret volume.
func (l *Lab) NewPod(ctx context.Context, name string, spec corev1.PodSpec) (*Pod, error) {
	if len(spec.Containers) != 1 || len(spec.Containers[0].VolumeMounts) != 1 ||
		len(spec.Containers[0].Command)+len(spec.Containers[0].Env) > 0 {
		return nil, errors.New("the lab runs only a pod of one container with one mount, and no command or environment")
	}
	p := &Pod{Container: spec.Containers[0], lab: l, client: l.Client, ports: map[int32]proc.Port{}, volume: l.path("volumes", name)}
	mount := p.Container.VolumeMounts[0]
	volume := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.Secret != nil })
	if volume < 0 || mount.SubPath != "" {
		return nil, fmt.Errorf("the mount %s is not the whole of a Secret, so a kubelet would never update it", mount.Name)
	}
	p.secret = client.ObjectKey{Namespace: ownNamespace, Name: spec.Volumes[volume].Secret.SecretName}

	moves := map[string]string{mount.MountPath: p.volume}
	for _, declared := range p.Container.Ports {
		var port proc.Port
		if err := proc.FreePorts(&port); err != nil {
			return nil, err
		}
		p.ports[declared.ContainerPort], moves[fmt.Sprintf(":%d", declared.ContainerPort)] = port, port.Address()
	}
	args, err := moveArguments(p.Container.Args, moves)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := l.AccountKubeconfig(ctx, ownNamespace, spec.ServiceAccountName)
	if err != nil {
		return nil, err
	}
	p.Process = l.add(name, l.path("bin", "webhook"), func(ctx context.Context) error { return p.Probe(ctx, p.Container.ReadinessProbe) },
		append(args, "--kubeconfig="+kubeconfig)...)
	return p, p.SyncVolume(ctx)
}

// moveArguments replaces the values of flags, and fails unless that puts every listener on loopback.
func moveArguments(args []string, moves map[string]string) ([]string, error) {
	moved, bound := slices.Clone(args), map[string]bool{}
	for i, arg := range args {
		flag, value, _ := strings.Cut(arg, "=")
		if _, bound[flag] = moves[value]; bound[flag] {
			moved[i] = flag + "=" + moves[value]
		}
	}
	for _, flag := range addressFlags {
		if !bound[flag] {
			return nil, fmt.Errorf("the container must set %s to one of its ports", flag)
		}
	}
	return moved, nil
}

// Port says where one of the container's ports, given by name or number, has moved to.
func (p *Pod) Port(port intstr.IntOrString) (proc.Port, error) {
	for _, declared := range p.Container.Ports {
		if port == intstr.FromString(declared.Name) || port == intstr.FromInt32(declared.ContainerPort) {
			return p.ports[declared.ContainerPort], nil
		}
	}
	return 0, fmt.Errorf("the container has no port %s", port.String())
}

// Probe makes one of the container's probes.
func (p *Pod) Probe(ctx context.Context, probe *corev1.Probe) error {
	if probe == nil || probe.HTTPGet == nil {
		return errors.New("the container lacks an HTTP probe")
	}
	port, err := p.Port(probe.HTTPGet.Port)
	if err != nil {
		return err
	}
	return proc.Answers(http.DefaultClient, strings.ToLower(string(probe.HTTPGet.Scheme))+"://"+port.Address()+probe.HTTPGet.Path)(ctx)
}

// SyncVolume brings the mounted Secret up to date as a kubelet does: each file
// is a link through "..data", which is swapped before the old files are removed.
func (p *Pod) SyncVolume(ctx context.Context) error {
	var secret corev1.Secret
	if err := errors.Join(p.client.Get(ctx, p.secret, &secret), os.MkdirAll(p.volume, 0o700)); err != nil {
		return err
	}
	fresh, err := os.MkdirTemp(p.volume, "..version-")
	// As in a Secret's volume, any user may read.
	if err := errors.Join(err, os.Chmod(p.volume, 0o755), os.Chmod(fresh, 0o755)); err != nil {
		return err
	}
	for name, content := range secret.Data {
		if err := os.WriteFile(filepath.Join(fresh, name), content, 0o644); err != nil {
			return err
		}
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(p.volume, name)); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	data := filepath.Join(p.volume, "..data")
	old, _ := os.Readlink(data) // There is none the first time.
	return errors.Join(os.Symlink(filepath.Base(fresh), data+"_tmp"), os.Rename(data+"_tmp", data),
		os.RemoveAll(filepath.Join(p.volume, cmp.Or(old, "..none"))))
}

package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ErrNoRunc says that this machine cannot run a container.
var ErrNoRunc = errors.New("runc cannot run here")

// Runtime runs containers with runc, in the host's network.
type Runtime struct{ runc, state string }

// NewRuntime fetches runc and tries it. The error matches [ErrNoRunc] if it does not work.
func (l *Lab) NewRuntime(ctx context.Context) (*Runtime, error) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w: it needs Linux and root", ErrNoRunc)
	}
	runc, err := Runc(ctx, l.builder.progress)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRunc, err)
	}
	r, bundle := &Runtime{runc, l.path("runc")}, l.path("bundles", "trial")
	trial := baseSpec(filepath.Join(bundle, "root"), "/bin/true")
	for _, dir := range []string{"/bin", "/lib", "/lib64", "/usr"} {
		if _, err := os.Stat(dir); err == nil {
			trial.Mounts = append(trial.Mounts, bind(dir, dir))
		}
	}
	if err := errors.Join(os.MkdirAll(trial.Root.Path, 0o755), writeBundle(bundle, trial)); err != nil {
		return nil, err
	}
	if _, err := output(ctx, "", runc, r.args("run", "--bundle", bundle, "capiguard-trial")...); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRunc, err)
	}
	return r, nil
}

func (r *Runtime) args(args ...string) []string { return append([]string{"--root", r.state}, args...) }

func baseSpec(root string, args ...string) *specs.Spec {
	spec := &specs.Spec{
		Version: specs.Version, Root: &specs.Root{Path: root},
		Process: &specs.Process{Args: args, Cwd: "/", Capabilities: &specs.LinuxCapabilities{}},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro"}},
		},
		Linux: &specs.Linux{},
	}
	for _, namespace := range []specs.LinuxNamespaceType{specs.PIDNamespace, specs.MountNamespace,
		specs.IPCNamespace, specs.UTSNamespace, specs.CgroupNamespace} {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: namespace})
	}
	return spec
}

func bind(source, destination string) specs.Mount {
	return specs.Mount{Source: source, Destination: destination, Type: "bind", Options: []string{"rbind", "ro"}}
}

func writeBundle(dir string, spec *specs.Spec) error {
	config, err := json.Marshal(spec)
	return errors.Join(err, os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
}

// Contain has a pod that has not started run in a container, as its spec says: with its
// security context, its memory limit and its mount, and in-cluster configuration from
// a token. Only its ports are still moved, to loopback. The result removes the container.
func (r *Runtime) Contain(ctx context.Context, p *Pod, pod corev1.PodSpec, image *Image) (remove func(), _ error) {
	mount, security := p.Container.VolumeMounts[0], p.Container.SecurityContext
	if security == nil || security.Capabilities == nil || !slices.Contains(security.Capabilities.Drop, "ALL") {
		return nil, errors.New("the lab runs only a container that drops all capabilities")
	}
	spec := baseSpec(image.root, image.entrypoint...)
	for _, arg := range p.Args {
		if !strings.HasPrefix(arg, "--kubeconfig=") {
			spec.Process.Args = append(spec.Process.Args, strings.Replace(arg, p.volume, mount.MountPath, 1))
		}
	}
	user := &spec.Process.User
	if _, err := fmt.Sscanf(image.User, "%d:%d", &user.UID, &user.GID); err != nil {
		return nil, fmt.Errorf("a kubelet cannot tell that the image's user %q is not root: %w", image.User, err)
	}
	// With a user that the image does not know, a runtime gives the group 0.
	if uid := pod.SecurityContext.RunAsUser; uid != nil {
		user.UID, user.GID = uint32(*uid), 0
	}
	if limit := p.Container.Resources.Limits.Memory().Value(); limit > 0 {
		spec.Linux.Resources = &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: &limit}}
	}
	spec.Root.Readonly, spec.Process.NoNewPrivileges = ptr.Deref(security.ReadOnlyRootFilesystem, false),
		!ptr.Deref(security.AllowPrivilegeEscalation, true)

	bundle := p.lab.path("bundles", p.Name)
	account := filepath.Join(bundle, "account")
	server, errServer := url.Parse(p.lab.Config.Host)
	token, errToken := p.lab.accountToken(ctx, ownNamespace, pod.ServiceAccountName)
	if err := errors.Join(errServer, errToken, os.MkdirAll(account, 0o755)); err != nil {
		return nil, err
	}
	for name, content := range map[string]string{"token": token, "ca.crt": string(p.lab.CA), "namespace": ownNamespace} {
		if err := os.WriteFile(filepath.Join(account, name), []byte(content), 0o644); err != nil {
			return nil, err
		}
	}
	spec.Process.Env = []string{"KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port()}
	spec.Mounts = append(spec.Mounts, bind(p.volume, mount.MountPath), bind(account, "/var/run/secrets/kubernetes.io/serviceaccount"))

	p.Path, p.Args = r.runc, r.args("run", "--bundle", bundle, p.Name)
	// To kill runc would leave its container running.
	return func() { _, _ = output(context.Background(), "", r.runc, r.args("delete", "--force", p.Name)...) }, writeBundle(bundle, spec)
}

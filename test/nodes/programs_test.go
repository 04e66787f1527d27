// Package nodes compares internal/startup with the real programs of a node.
// Each runs on loopback, and is stopped before it would reach etcd, an API server or a container runtime.
package nodes

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/certs"
	"github.com/capiguard/capiguard/internal/startup"
	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// host has the programs of one release.
type host struct {
	version, bin string
	// mounted is the one folder that the control plane's containers would have.
	mounted string
	// silent is the address of a listener that never answers. It stands for every server that a program may call.
	silent string
}

func newHost(t *testing.T, version string) *host {
	bin, err := lab.KubernetesPrograms(t.Context(), os.Stderr, version)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", net.JoinHostPort(proc.Loopback, "0"))
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	h := &host{version: "v" + version, bin: bin, mounted: t.TempDir(), silent: listener.Addr().String()}
	require.NoError(t, certs.Issue(h.mounted, time.Hour, proc.Loopback))
	for name, content := range map[string]string{
		"kubeconfig": "apiVersion: v1\nkind: Config\ncurrent-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n" +
			"clusters: [{name: a, cluster: {server: 'https://" + h.silent + "'}}]",
		"audit.yaml": "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]",
		"authn.yaml": "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthenticationConfiguration",
		"authz.yaml": "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthorizationConfiguration\nauthorizers: [{type: RBAC, name: rbac}]",
		"empty":      "",
	} {
		require.NoError(t, os.WriteFile(h.file(name), []byte(content), 0o600))
	}
	return h
}

func (h *host) file(name string) string { return filepath.Join(h.mounted, name) }

// base are the arguments that kubeadm would give a program, and started is what it prints once it has taken them all.
func (h *host) base(t *testing.T, program startup.Program) (args []string, started string) {
	var port proc.Port
	require.NoError(t, proc.FreePorts(&port))
	key := h.file("tls.key")
	serving := []string{
		"bind-address=" + proc.Loopback, "secure-port=" + port.String(), "tls-cert-file=" + h.file("tls.crt"), "tls-private-key-file=" + key,
	}
	switch program {
	case startup.APIServer:
		return append(serving, "advertise-address="+proc.Loopback, "endpoint-reconciler-type=none", "etcd-servers=http://"+h.silent,
			"service-account-issuer=https://"+h.silent, "service-account-key-file="+key, "service-account-signing-key-file="+key,
			"service-cluster-ip-range=10.0.0.0/24", "enable-admission-plugins=NodeRestriction", "authorization-mode=Node,RBAC",
		), "validating admission controller(s) successfully"
	case startup.Kubelet:
		// The kubelet reads its kubeconfig after it has checked its settings, and before it touches the host.
		dir := t.TempDir()
		return []string{"kubeconfig=" + h.file("missing"), "root-dir=" + dir, "cert-dir=" + dir, "volume-plugin-dir=" + dir,
			"tls-cert-file=" + h.file("tls.crt"), "tls-private-key-file=" + key, "container-runtime-endpoint=unix://" + h.file("missing"),
		}, "invalid kubeconfig"
	default:
		return append(serving, "kubeconfig="+h.file("kubeconfig")), "Serving securely on"
	}
}

// refusal is the last line of a program that does not start with some arguments, or "".
func (h *host) refusal(t *testing.T, program startup.Program, settings []string) string {
	if program == startup.Kubeadm {
		return h.kubeadmRefusal(t, settings)
	}
	base, started := h.base(t, program)
	// As in kubeadm, an extra argument takes the place of a default one.
	base = slices.DeleteFunc(base, func(arg string) bool {
		return slices.ContainsFunc(settings, func(setting string) bool {
			return nameOf(setting) == nameOf(arg) || nameOf(setting) == "authorization-config" && nameOf(arg) == "authorization-mode"
		})
	})
	var args []string
	for _, arg := range append(base, settings...) {
		if program == startup.Kubelet {
			arg = strings.ReplaceAll(arg, `"`, "") // As systemd does.
		}
		args = append(args, "--"+arg)
	}
	return h.run(t, program, started, args...)
}

func (h *host) kubeadmRefusal(t *testing.T, gates []string) string {
	config := filepath.Join(t.TempDir(), "kubeadm.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: node, criSocket: "unix://%s"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
featureGates: {%s}`, h.file("missing"), h.version, strings.ReplaceAll(strings.Join(gates, ", "), "=", ": ")), 0o600))
	return h.run(t, startup.Kubeadm, "ok", "config", "validate", "--config", config)
}

// run stops a program once it prints started. If it ends before that, run returns its last words.
func (h *host) run(t *testing.T, program startup.Program, started string, args ...string) string {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	command := exec.CommandContext(ctx, filepath.Join(h.bin, string(program)), args...)
	command.Dir = t.TempDir()
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr = command.Stdout
	require.NoError(t, command.Start())
	defer func() {
		stop()
		_ = command.Wait() // It was killed, or has refused.
	}()
	last := "it ended without a word"
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		if line := lines.Text(); line == started || len(started) > len("ok") && strings.Contains(line, started) {
			return ""
		} else if complaint.MatchString(line) {
			last = line
		}
	}
	require.NoError(t, ctx.Err(), "%s %s neither started nor ended", program, args)
	return last
}

var complaint = regexp.MustCompile(`^(E\d{4} |F\d{4} |[Ee]rror|panic|featureGates|\{"ts)`)

func nameOf(setting string) string {
	name, _, _ := strings.Cut(setting, "=")
	return name
}

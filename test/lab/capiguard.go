package lab

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/test/lab/proc"
)

const (
	ownNamespace = "capiguard-system"
	ownAccount   = "capiguard"
)

// StartCapiguard installs the files in config, and runs the server under the
// account that they make.
func (l *Lab) StartCapiguard(ctx context.Context) error {
	if err := l.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ownNamespace}}); err != nil {
		return err
	}
	for _, dir := range []string{"rbac", "tombstones", "protection"} {
		if err := l.InstallConfig(ctx, dir, 0); err != nil {
			return err
		}
	}
	if _, err := l.AccountKubeconfig(ctx, ownNamespace, ownAccount); err != nil {
		return err
	}
	replica, err := l.NewReplica(Capiguard)
	if err != nil {
		return err
	}
	l.Server = replica
	if err := replica.Start(ctx); err != nil {
		return err
	}
	return l.InstallConfig(ctx, "webhook", replica.Webhook)
}

// InstallConfig applies a folder of config, with its webhooks sent to port.
func (l *Lab) InstallConfig(ctx context.Context, dir string, port proc.Port) error {
	manifests, err := Kustomize(filepath.Join(l.Root, "config", dir))
	if err != nil {
		return err
	}
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	for _, object := range objects {
		hooks, _ := object.Object["webhooks"].([]any)
		for _, hook := range hooks {
			fields := hook.(map[string]any)
			fields["timeoutSeconds"] = fields["timeoutSeconds"].(int64) * int64(l.Stretch)
		}
	}
	return l.install(ctx, objects, port)
}

// StretchFlag gives our server the deadlines that fit what InstallConfig installs.
func (l *Lab) StretchFlag() string { return fmt.Sprint("--stretch-deadlines=", l.Stretch) }

// AccountKubeconfig writes a kubeconfig for a service account, and returns its path.
func (l *Lab) AccountKubeconfig(ctx context.Context, namespace, name string) (string, error) {
	token, err := l.accountToken(ctx, namespace, name)
	if err != nil {
		return "", err
	}
	server := l.Config
	if namespace == ownNamespace {
		server = l.controllerConfig
	}
	return l.writeKubeconfig(namespace+"."+name+".kubeconfig", server, token)
}

// accountToken asks for one as a kubelet does for a projected volume.
func (l *Lab) accountToken(ctx context.Context, namespace, name string) (string, error) {
	const lifetime = 30 * 24 * time.Hour
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))}}
	err := l.Client.SubResource("token").Create(ctx, account, token)
	return token.Status.Token, err
}

// ServerKubeconfig is the path of the kubeconfig that our server runs under.
func (l *Lab) ServerKubeconfig() string {
	return l.path(ownNamespace + "." + ownAccount + ".kubeconfig")
}

// Replica is one process of our server.
type Replica struct {
	*proc.Process
	Webhook, Health, Metrics proc.Port
}

// NewReplica prepares a process of our server, with flags beyond the lab's own.
func (l *Lab) NewReplica(name string, flags ...string) (*Replica, error) {
	r := &Replica{}
	if err := proc.FreePorts(&r.Webhook, &r.Health, &r.Metrics); err != nil {
		return nil, err
	}
	r.Process = l.add(name, l.path("bin", "webhook"), proc.Answers(http.DefaultClient, "http://"+r.Health.Address()+"/readyz"),
		append([]string{
			"--kubeconfig=" + l.ServerKubeconfig(),
			"--webhook-addr=" + r.Webhook.Address(),
			"--webhook-cert-dir=" + l.CertDir(),
			"--health-addr=" + r.Health.Address(),
			"--diagnostics-address=" + r.Metrics.Address(),
			"--shutdown-delay=0s",
			l.StretchFlag(),
		}, flags...)...)
	return r, nil
}

package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/capiguard/capiguard/test/lab/cloud"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// The users of a lab's API server. Both may do anything.
const (
	AdminUser = "kubernetes-admin"
	CAPIUser  = "system:serviceaccount:capi-system:capi-manager"
)

// writeTokens gives each user a token that every API server of the lab accepts.
func (l *Lab) writeTokens() error {
	l.tokens = map[string]string{}
	var lines []byte
	for _, user := range []string{AdminUser, CAPIUser} {
		l.tokens[user] = rand.Text()
		lines = fmt.Appendf(lines, "%s,%s,%[2]s,system:masters\n", l.tokens[user], user)
	}
	return os.WriteFile(l.path("tokens.csv"), lines, 0o600)
}

// startAPIServer starts a kube-apiserver with a part of etcd to itself.
func (l *Lab) startAPIServer(ctx context.Context, name string, flags ...string) (*proc.Process, *rest.Config, error) {
	var port proc.Port
	if err := proc.FreePorts(&port); err != nil {
		return nil, nil, err
	}
	config := &rest.Config{
		Host:            "https://" + port.Address(),
		BearerToken:     l.tokens[AdminUser],
		TLSClientConfig: rest.TLSClientConfig{CAData: l.CA},
		QPS:             -1,
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	key := filepath.Join(l.CertDir(), "tls.key")
	server := l.add(name, filepath.Join(l.assets, "kube-apiserver"), proc.Answers(client, config.Host+"/readyz"), append([]string{
		"--bind-address=" + proc.Loopback,
		"--advertise-address=" + proc.Loopback,
		"--endpoint-reconciler-type=none",
		"--secure-port=" + port.String(),
		"--etcd-servers=" + l.etcdURL,
		"--etcd-prefix=/" + name + "-" + port.String(),
		"--tls-cert-file=" + filepath.Join(l.CertDir(), "tls.crt"),
		"--tls-private-key-file=" + key,
		"--token-auth-file=" + l.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=" + config.Host,
		"--service-account-key-file=" + key,
		"--service-account-signing-key-file=" + key,
		"--service-cluster-ip-range=10.0.0.0/24",
	}, flags...)...)
	return server, config, server.Start(ctx)
}

// WorkloadAPIServer is the name of the process that serves a living cluster.
func WorkloadAPIServer(namespace, cluster string) string {
	return "workload-" + namespace + "-" + cluster
}

func (l *Lab) startWorkload(ctx context.Context, namespace, cluster string) (*cloud.Workload, error) {
	// No controller is there to make service accounts or to lift a taint.
	server, config, err := l.startAPIServer(ctx, WorkloadAPIServer(namespace, cluster),
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
	if err != nil {
		return nil, err
	}
	file, errFile := kubeconfig(config, config.BearerToken)
	key, errKey := os.ReadFile(filepath.Join(l.CertDir(), "tls.key"))
	return &cloud.Workload{Config: config, Kubeconfig: file, Key: key, Stop: server.Kill}, errors.Join(errFile, errKey)
}

func kubeconfig(server *rest.Config, token string) ([]byte, error) {
	const name = "lab"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server.Host, CertificateAuthorityData: server.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// writeKubeconfig writes a kubeconfig for the holder of token, and returns its path.
func (l *Lab) writeKubeconfig(name string, server *rest.Config, token string) (string, error) {
	file, err := kubeconfig(server, token)
	if err != nil {
		return "", err
	}
	return l.path(name), os.WriteFile(l.path(name), file, 0o600)
}

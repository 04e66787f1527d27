package nodes

import (
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/startup"
)

// trial is some settings for one program, each as name=value.
type trial struct {
	program  startup.Program
	settings []string
}

// vocabulary is what the programs' help shows, in all the releases of a run. Draws take nothing from the tables that they test.
type vocabulary struct {
	// typed has the flags that take a number, a duration or a boolean, and files those that seem to name a file.
	typed, files map[startup.Program][]string
	gates        []string
}

var (
	flagInHelp = regexp.MustCompile(`(?m)^ +(?:-\w, )?--([\w-]+)(?: (\w+))?(?: {2,}|$)`)
	gateInHelp = regexp.MustCompile(`(\w+)=true\|false`)
	// reachesOut matches the flags that could take a program off loopback, change what it prints, or have it write outside its folder.
	reachesOut = regexp.MustCompile(`address|port$|cloud|^(help|version|v|runonce)$|^log|lock|write-config|^kubeconfig$`)
)

func (v *vocabulary) learn(t *testing.T, h *host) {
	for _, program := range programs {
		help, err := exec.CommandContext(t.Context(), filepath.Join(h.bin, string(program)), "--help").Output()
		require.NoError(t, err)
		for _, match := range flagInHelp.FindAllStringSubmatch(string(help), -1) {
			switch name, kind := match[1], match[2]; {
			case reachesOut.MatchString(name):
			case slices.Contains([]string{"", "duration", "int", "int32", "float", "float32", "uint"}, kind):
				v.typed[program] = append(v.typed[program], name)
			case program != startup.Kubelet && (strings.HasSuffix(name, "-file") || strings.HasSuffix(name, "config")):
				v.files[program] = append(v.files[program], name)
			}
		}
		for _, match := range gateInHelp.FindAllStringSubmatch(string(help), -1) {
			v.gates = append(v.gates, match[1])
		}
	}
}

var programs = []startup.Program{startup.APIServer, startup.ControllerManager, startup.Scheduler, startup.Kubelet}

func (v *vocabulary) draw(random *rand.Rand, h *host) trial {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	sometimesMisspelt := func(name string) string {
		if i := random.IntN(len(name)); random.IntN(4) == 0 {
			return name[:i] + name[i+1:]
		}
		return name
	}
	list := func(from ...string) string { return sometimesMisspelt(pick(from...)) + "," + pick(from...) }
	program, value := programs[random.IntN(len(programs))], pick("true", "false", "40", "2", "40s", "2m", "0.5", "yes", "")
	one := func(program startup.Program, settings ...string) trial { return trial{program, settings} }
	switch random.IntN(14) {
	case 0, 1, 2:
		return one(program, pick(v.typed[program]...)+"="+value)
	case 3:
		return one(program, sometimesMisspelt(pick(v.typed[program]...))+"="+value)
	case 4:
		return one(program, strings.ReplaceAll(pick(v.typed[programs[random.IntN(len(programs))]]...), "-", pick("-", "_"))+"="+value)
	case 5, 6, 7:
		gate := pick("", "", "", "kube:") + sometimesMisspelt(pick(v.gates...))
		return one(program, "feature-gates="+gate+pick("=true", "=true", "=false", "=false", "=on", ""))
	case 8:
		return one(startup.APIServer, pick("enable", "disable")+"-admission-plugins="+
			list("NodeRestriction", "PodSecurity", "PodSecurityPolicy", "AlwaysPullImages", "SecurityContextDeny", "PersistentVolumeLabel"))
	case 9:
		return one(startup.Kubelet, "node-labels="+pick("node-role.kubernetes.io/a", "node.kubernetes.io/pool", "topology.kubernetes.io/zone",
			"kubernetes.io/role", "example.com/tier", "tier", "a.k8s.io/b", "node-restriction.kubernetes.io/a", "a/b/c")+pick("=", "=a", "=a/b", ""))
	case 10:
		return one(program, pick("tls-min-version="+pick("VersionTLS12", "VersionTLS13", "1.2", "TLS12"),
			"tls-cipher-suites="+list("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256", "ECDHE-RSA-AES128-GCM-SHA256")))
	case 11:
		program = programs[random.IntN(len(programs)-1)]
		return one(program, pick(v.files[program]...)+"=/etc/kubernetes/not-mounted/file")
	case 12:
		related := []string{
			"oidc-issuer-url=https://" + h.silent, "oidc-client-id=a", "oidc-username-claim=email", "oidc-ca-file=" + h.file("ca.crt"),
			"authentication-config=" + h.file("authn.yaml"), "authorization-config=" + h.file("authz.yaml"),
			"authorization-mode=" + pick("Node,RBAC", "RBAC,Webhook", "ABAC", "Node,Rbac"), "authorization-policy-file=" + h.file("empty"),
			"authorization-webhook-config-file=" + h.file("kubeconfig"), "audit-policy-file=" + h.file("audit.yaml"),
		}
		random.Shuffle(len(related), func(i, j int) { related[i], related[j] = related[j], related[i] })
		return one(startup.APIServer, related[:1+random.IntN(3)]...)
	default:
		return one(startup.Kubeadm, pick("EtcdLearnerMode", "ControlPlaneKubeletLocalMode", "NodeLocalCRISocket", "PublicKeysECDSA",
			"WaitForAllControlPlaneComponents", "UpgradeAddonsBeforeControlPlane", "IPv6DualStack")+pick("=true", "=false"))
	}
}

// reported are settings from public reports and configurations, and one for each of our rules that no table holds.
func reported(h *host) (trials []trial) {
	const missing = "=/etc/kubernetes/not-mounted/file"
	oidc := " oidc-issuer-url=https://" + h.silent + " oidc-client-id=a"
	for program, lines := range map[startup.Program][]string{
		startup.APIServer: {
			"", "cloud-provider=external", "audit_log_maxage=30", "enable-admission-plugins=NodeRestriction,PodSecurityPolicy",
			"enable-admission-plugins=PodSecurity disable-admission-plugins=PodSecurity", "feature-gates=kube:SidecarContainers=true",
			"feature-gates=SidecarContainers=false", "audit-log-path=- audit-log-mode=sync", "service-node-port-range=a-b", "v=high",
			"oidc-ca-file" + missing + oidc, "authorization-mode=Webhook authorization-webhook-config-file" + missing,
			"authorization-mode=ABAC authorization-policy-file" + missing, "admission-control-config-file" + missing,
			"audit-policy-file=" + h.file("audit.yaml") + " audit-webhook-config-file" + missing,
			"audit-policy-file" + missing, "audit-webhook-config-file" + missing, "authentication-config" + missing,
			"authentication-token-webhook-config-file" + missing, "authorization-config" + missing, "client-ca-file" + missing,
			"egress-selector-config-file" + missing, "encryption-provider-config" + missing, "requestheader-client-ca-file" + missing,
			"service-account-key-file" + missing, "service-account-signing-key-file" + missing, "tls-cert-file" + missing,
			"tls-private-key-file" + missing, "token-auth-file" + missing, "tracing-config-file" + missing,
		},
		startup.ControllerManager: {
			"", "cloud-provider=external", "feature-gates=CSIMigrationAWS=true", "node-monitor-grace-period=40", "pod-eviction-timeout=2m",
			"controllers=*,bootstrapsigner,-ttl", "controllers=*,tokencleanr", "enable-hostpath-provisioner=true", "kubeconfig" + missing,
			"authentication-kubeconfig" + missing, "authorization-kubeconfig" + missing, "client-ca-file" + missing, "tls-cert-file" + missing,
		},
		startup.Scheduler: {
			"", "port=0", "tls-private-key-file" + missing,
			"config" + missing, "authentication-kubeconfig" + missing, "authorization-kubeconfig" + missing,
			"client-ca-file" + missing,
		},
		startup.Kubelet: {
			"", "container-runtime=remote", "max-pod=50", "node-labels=node-role.kubernetes.io/worker=", "cloud-provider=external",
			`register-with-taints=key="":NoSchedule`, "register-with-taints=key=value", "register-with-taints=a=b:NoSchedul",
			"eviction-hard=memory.available<5%,nodefs.available<5%", "eviction-hard=memory.available=5%", "kube-reserved=cpu:100m",
			"kube-reserved=cpu=100m,memory=1Gi", "pod-infra-container-image=pause", "network-plugin=cni", "authorization-mode=Webhook",
			"feature-gates=DisableCloudProviders=false,DisableKubeletCloudCredentialProviders=false",
		},
		startup.Kubeadm: {"", "EtcdLearnerMode=true"},
	} {
		for _, line := range lines {
			trials = append(trials, trial{program, strings.Fields(line)})
		}
	}
	return trials
}

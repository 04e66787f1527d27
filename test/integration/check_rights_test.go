package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestCheckNamesTheRuleToGrantWhereARightIsMissing(t *testing.T) {
	s := parallel(t)
	user := unique("reader")
	s.given(workers())

	s.check(shop(), "--as", user).exits(3, "0 admitted, 0 denied, 2 unchecked",
		"grant "+user+` create on machines in the API group "cluster.x-k8s.io"`,
		"grant "+user+` get on customresourcedefinitions in the API group "apiextensions.k8s.io"`,
		"grant "+user+` list on clusters in the API group "cluster.x-k8s.io"`)
	s.check(nil, "md/shop-workers", "--as", user).exits(3, "grant "+user+` get on machinedeployments in the API group "cluster.x-k8s.io"`)
	s.check(nil, "-A", "--as", user).exits(3, "grant "+user+" list on kubeadmcontrolplanes", "Nothing was checked.")

	s.grant(user, "create", capi.Machine.Group, "machines")
	s.check(shop().with(md, `spec: {template: {spec: {minReadySeconds: -1}}}`), "--as", user).exits(1, "spec.minReadySeconds")
}

func TestCheckWorksUnderTheShippedRoleWhichCanStoreNothing(t *testing.T) {
	long(t)
	s := parallel(t)
	asCI := s.asCI()
	s.kubectl(shop().with(md, eagerMD), "apply").exits(0)
	s.eventually("there are Machines to count", func(c *assert.CollectT) { assert.Len(c, s.list(capi.Machine), 3) })

	upgraded := shop().with(kcp, `spec: {version: v1.34.4}`).with(md, eagerMD, `spec: {template: {spec: {version: v1.34.4}}}`)
	s.check(upgraded, asCI).exits(0, "with 1 Machine out of date", "with 2 Machines out of date", "0 unchecked")
	s.check(shop().with(mdTemplate, badKey).with(configTemplate, badUser).with(kcpTemplate, faults[1].patch), asCI).
		exits(1, "sshKeyName must be one of", "must be ssh-ed25519 keys", tooSlow)
	s.check(nil, "cluster/shop", asCI).exits(0, "2 admitted")
	s.check(topology().with(mdTemplate.named("standard-machine"), `spec: {template: {spec: {sshKeyName: ops}}}`), asCI).exits(0, "2 admitted")
	(&sandbox{t: t, ns: unique("absent")}).check(shop(), asCI).exits(0, "does not exist yet")

	machine := parse(`{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachine, metadata: {name: real},
		spec: {instanceType: m6i.large, sshKeyName: ops}}`)
	for _, identity := range []string{asCI, "--as=pipeline --as-group=capiguard:ci"} {
		as := func(file fmt.Stringer, line string) run { return s.kubectl(file, strings.Fields(identity+" "+line)...) }
		for _, object := range []manifests{
			machine, {copyOf(md, "real")}, {copyOf(kcp, "real")}, {copyOf(cluster, "real")}, {copyOf(configTemplate, "real")},
		} {
			as(object, "create --dry-run=server").exits(0)
			as(object, "create").exits(1, "this account may only dry-run")
		}
		for _, target := range []string{
			"cluster/shop", "md/shop-workers", "kcp/shop-cp", "awscluster/shop", "kubeadmconfigtemplate/shop-workers",
			"kcp/shop-cp --subresource=status", "kcp/shop-cp --subresource=scale", "awscluster/shop --subresource=status",
		} {
			patch := "patch " + target + ` --type=merge -p {"metadata":{"labels":{"by":"ci"}}}`
			as(nil, patch+" --dry-run=server").exits(0)
			as(nil, patch).exits(1, "this account may only dry-run")
		}
		config := "kubeadmconfig/" + s.list(bootstrapKind("KubeadmConfig"))[0].GetName()
		for _, line := range []string{
			"get " + config, "patch " + config + " --dry-run=server --type=merge -p {}", "get secrets",
			"patch cluster/shop --subresource=status --type=merge -p {}", "delete md/shop-workers",
		} {
			as(nil, line).exits(1, "forbidden")
		}
	}
}

// asCI installs config/ci, and returns the flag with which a command runs under its account.
func (s *sandbox) asCI() string { return must(installCI()) }

var installCI = sync.OnceValues(func() (string, error) {
	if err := env.InstallConfig(context.Background(), "ci", 0); err != nil {
		return "", err
	}
	kubeconfig, err := env.AccountKubeconfig(context.Background(), "capiguard-ci", "check")
	return "--kubeconfig=" + kubeconfig, err
})

func TestCheckUnderANarrowRoleNamesWhatItSkips(t *testing.T) {
	long(t)
	s, user := parallel(t), unique("pipeline")
	role := parse(string(must(os.ReadFile(filepath.Join("testdata", "narrow-ci-role.yaml")))))
	s.clusterWide(append(role, parse(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
		roleRef: {kind: ClusterRole, name: %s}, subjects: [{kind: User, name: %[1]s}]}`, user, role[0].GetName()))...))
	classic, managed := s.givenBothClusters()
	as := "--as=" + user

	s.check(classic.with(md, replicas(3)), as).
		exits(0, "scales from 2 to 3", "0 warnings", "for lack of a right", "patch on machinedeployments")
	s.check(asAnnex(shop()), as).exits(0, "0 warnings", "create on clusters")
	s.check(managed.with(depot, throughput(300)), as).exits(0, "0 warnings", "rolls out")
	s.check(managed.with(depot, throughput(50)), as).exits(1, tooSlow)
	s.check(nil, "cluster/shop", as).exits(0, "0 warnings", "list on machinehealthchecks")
}

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drone/envsubst/v2"
	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"github.com/capiguard/capiguard/test/lab"
)

const someUUID = "6f1d2c3b-0a4e-4b5f-8c7d-9e0f1a2b3c4d"

// variables are what a user gives clusterctl.
var variables = map[string]string{
	"CLUSTER_NAME": "shop", "CLUSTER_CLASS_NAME": "standard", "KUBERNETES_VERSION": "v1.34.3",
	"CONTROL_PLANE_MACHINE_COUNT": "3", "WORKER_MACHINE_COUNT": "2", "CNI_RESOURCES": "{}",

	"AWS_REGION": "eu-west-1", "AWS_SSH_KEY_NAME": "ops", "SSH_KEY_NAME": "ops", "AWS_S3_BUCKET_NAME": "shop-ignition",
	"AWS_CONTROL_PLANE_MACHINE_TYPE": "m6i.large", "AWS_NODE_MACHINE_TYPE": "m6i.large",

	"AZURE_SSH_PUBLIC_KEY": "ssh-ed25519 AAAA",
	"AZURE_LOCATION":       "westeurope", "AZURE_SUBSCRIPTION_ID": someUUID, "AZURE_TENANT_ID": someUUID, "AZURE_CLIENT_ID": someUUID,
	"AZURE_CLIENT_ID_USER_ASSIGNED_IDENTITY": someUUID, "AZURE_SERVER_APP_ID": "app", "CLUSTER_IDENTITY_NAME": "identity",
	"AZURE_CLUSTER_IDENTITY_SECRET_NAME": "identity", "AZURE_CLUSTER_IDENTITY_SECRET_NAMESPACE": "default",
	"AZURE_CONTROL_PLANE_MACHINE_TYPE": "Standard_D2s_v3", "AZURE_NODE_MACHINE_TYPE": "Standard_D2s_v3",
	"AZURE_EXTENDEDLOCATION_NAME": "edge", "AZURE_EXTENDEDLOCATION_TYPE": "EdgeZone", "APISERVER_LB_DNS_SUFFIX": "abc",
	"FLATCAR_VERSION": "4230.2.0",

	"GCP_PROJECT": "shop", "GCP_REGION": "europe-west4", "GCP_NETWORK_NAME": "shop", "IMAGE_ID": "projects/shop/global/images/node",
	"GCP_CONTROL_PLANE_MACHINE_TYPE": "n2-standard-2", "GCP_NODE_MACHINE_TYPE": "n2-standard-2",
}

// trueFindings are the API server's own refusals of published templates.
var trueFindings = map[string]string{
	// Each needs a feature gate of Azure's provider, which the lab leaves off.
	"templates cluster-template-edgezone.yaml":              "only if the EdgeZone feature flag is enabled",
	"templates cluster-template-apiserver-ilb.yaml":         "Public Load Balancers cannot have a Private IP",
	"templates cluster-template-windows-apiserver-ilb.yaml": "Public Load Balancers cannot have a Private IP",
	// K3s's sample has this field one level too high.
	"aws k3s-template.yaml": `unknown field "spec.kthreesConfigSpec.disableComponents"`,
}

// lastWithCloudProviders is for a template that turns the built-in cloud providers on. No later minor version starts with that.
const lastWithCloudProviders = "v1.30.14"

// published is a provider's template or kustomization, filled in as clusterctl would, and with no namespace.
// One that holds only a Cluster with a topology comes after the class that it is published with.
func published(path string) verbatim {
	read := os.ReadFile
	if filepath.Ext(path) == "" {
		read = func(dir string) ([]byte, error) {
			return exec.Command(env.Kubectl(), "kustomize", "--load-restrictor=LoadRestrictionsNone", dir).Output()
		}
	}
	source := string(must(read(path)))
	if class, found := strings.CutSuffix(path, "topology.yaml"); found {
		source = string(must(os.ReadFile(class+"clusterclass.yaml"))) + "\n---\n" + source
	}
	source = regexp.MustCompile(`(?m)^ +namespace: (default|\$\{NAMESPACE\})\n`).ReplaceAllString(source, "")
	if strings.Contains(source, "DisableCloudProviders=false") {
		source = strings.ReplaceAll(source, "${KUBERNETES_VERSION}", lastWithCloudProviders)
	}
	return verbatim(must(envsubst.Eval(source, func(name string) string { return variables[name] })))
}

// labServes reports whether the lab has every kind in a file. The file may lack variables, and so be no YAML.
func labServes(file verbatim) bool {
	served := sets.New[string]()
	for _, group := range must(discovery.NewDiscoveryClientForConfigOrDie(env.Config).ServerPreferredResources()) {
		for _, resource := range group.APIResources {
			served.Insert("kind: " + resource.Kind)
		}
	}
	return served.HasAll(regexp.MustCompile(`(?m)^kind: \w+`).FindAllString(file.String(), -1)...)
}

// tryPublished checks and applies each template that matches the pattern, and wants no warning
// from us. It leaves out those with a kind that the lab lacks, and wants as many as are stated.
func tryPublished(t *testing.T, pattern string, wantTried, wantLeftOut int) {
	var tried, leftOut []string
	for _, path := range must(filepath.Glob(pattern)) {
		if class, found := strings.CutSuffix(path, "clusterclass.yaml"); found && must(filepath.Glob(class+"topology.yaml")) != nil {
			continue // It comes with its Cluster.
		}
		name, file := filepath.Base(filepath.Dir(path))+" "+filepath.Base(path), published(path)
		if !labServes(file) {
			leftOut = append(leftOut, name)
			continue
		}
		tried = append(tried, name)
		t.Run(name, func(t *testing.T) {
			s := parallel(t).withoutHouseRules()
			if strings.Contains(file.String(), "kind: AzureMachineTemplate") {
				s.givenAzureNeighbour()
			}
			if words := trueFindings[name]; words != "" {
				s.check(file).exits(1, words, "1 error, 0 warnings")
				assert.NotContains(t, s.kubectl(file, "apply").exits(1, words).stderr, "capiguard")
				return
			}
			checked := s.check(file, "--fail-on=warning").exits(0, "0 warnings")
			assert.NotContains(t, checked.stdout, " 0 admitted")
			for line := range strings.Lines(s.kubectl(file, "apply").exits(0).stderr) {
				assert.NotContains(t, line, "capiguard")
			}
			objects := parse(file.String())
			applied := cluster.named(objects[slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
				return o.GetKind() == cluster.kind.Kind
			})].GetName())
			s.await(applied, admissible, "True", "Admitted")
			s.await(applied, specConsistent, "True", "Consistent")
		})
	}
	assert.Len(t, tried, wantTried)
	assert.Len(t, leftOut, wantLeftOut)
}

func TestAWSsMainTemplateAppliesUnchanged(t *testing.T) {
	t.Parallel()
	tryPublished(t, publishedByAWS(t, "cluster-template.yaml"), 1, 0)
}

func TestAWSsOtherTemplatesApplyUnchanged(t *testing.T) {
	long(t)
	t.Parallel()
	tryPublished(t, publishedByAWS(t, "cluster-template-*.yaml"), 7, 12)
}

func publishedBy(t *testing.T, guest lab.Guest, pattern string) string {
	return filepath.Join(must(env.SourceOf(t.Context(), guest)), pattern)
}

func publishedByAWS(t *testing.T, pattern string) string {
	return filepath.Join(must(env.AWSProviderDir(t.Context())), "templates", pattern)
}

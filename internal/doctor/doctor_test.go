package doctor

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	admission = "admissionregistration.k8s.io/v1"
	// owners is the first of the validating webhooks.
	owners          = "owners.preflight.capiguard.io"
	ownersCheck     = "webhook " + owners
	deletionCheck   = "webhook " + shipped.DeletionWebhook
	policyCheck     = "policy " + shipped.Policy
	protectionCheck = "policy " + shipped.ProtectionPolicy
)

func find(t *testing.T, report *Report, name string) Check {
	t.Helper()
	i := slices.IndexFunc(report.Checks, func(c Check) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, "no check %s in %v", name, report.Checks)
	return report.Checks[i]
}

func TestASoundInstallPassesEveryCheck(t *testing.T) {
	report := newFakeCluster(t).examine()
	assert.Equal(t, len(report.Checks), report.Count(OK), report.Checks)
	assert.Equal(t, "answered for KubeadmControlPlane, MachineDeployment", find(t, report, ownersCheck).Detail)
	assert.Equal(t, shipped.Account, report.Server.Account)
}

func TestAWebhookThatIsSilentFailsItsOwnCheckAndNoOther(t *testing.T) {
	for _, w := range shipped.Webhooks(kinds.All()) {
		t.Run(w.Name, func(t *testing.T) {
			f := newFakeCluster(t)
			f.silent = []string{w.Name}
			report := f.examine()
			assert.Equal(t, Failed, find(t, report, "webhook "+w.Name).Result)
			assert.Equal(t, len(report.Checks)-1, report.Count(OK))
		})
	}
}

func TestEachFaultIsPutDownToItsCause(t *testing.T) {
	// skipped silences the owners' webhook, for the cause that another function sets up.
	skipped := func(cause func(*fakeCluster)) func(*fakeCluster) {
		return func(f *fakeCluster) { f.silent = []string{owners}; cause(f) }
	}
	patched := func(apiVersion, kind, name, operation string) func(*fakeCluster) {
		return func(f *fakeCluster) { f.patch(object(apiVersion, kind, name), operation) }
	}
	removed := func(apiVersion, kind, name string) func(*fakeCluster) {
		return func(f *fakeCluster) { f.remove(object(apiVersion, kind, name)) }
	}
	policy := func(suffix, operation string) func(*fakeCluster) {
		return patched(admission, "ValidatingAdmissionPolicy"+suffix, shipped.Policy, "{op: "+operation+"}")
	}
	protection := func(suffix, operation string) func(*fakeCluster) {
		return patched(admission, "ValidatingAdmissionPolicy"+suffix, shipped.ProtectionPolicy, "{op: "+operation+"}")
	}
	onMetal := func(protect string) func(*fakeCluster) {
		return func(f *fakeCluster) {
			f.apply(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster,
				metadata: {namespace: shop, name: shop, labels: {capiguard.io/protect: "` + protect + `"}},
				spec: {infrastructureRef: {apiGroup: ` + metal + `, kind: MetalCluster, name: shop}}}`)
		}
	}
	edited := func(operation string) func(*fakeCluster) {
		return patched(admission, "ValidatingWebhookConfiguration", "capiguard", operation)
	}
	hiding := func(name string) func(*fakeCluster) { return func(f *fakeCluster) { f.hidden = []string{name} } }
	withoutTemplate := func(f *fakeCluster) {
		template := object(kubeadmTemplate.GroupVersion().String(), kubeadmTemplate.Kind, "a")
		template.SetNamespace("shop")
		f.remove(template)
	}
	configured := func(operation string) func(*fakeCluster) {
		return skipped(edited(operation))
	}
	for _, test := range []struct {
		name   string
		setUp  func(*fakeCluster)
		check  string
		result Result
		detail string
	}{
		{
			"a configuration is gone", skipped(removed(admission, "ValidatingWebhookConfiguration", "capiguard")), ownersCheck, Failed,
			"there is no ValidatingWebhookConfiguration capiguard",
		},
		{
			"a webhook is gone", configured(`{op: remove, path: /webhooks/0}`), ownersCheck, Failed,
			"it is not in the ValidatingWebhookConfiguration",
		},
		{"no CA was injected", configured(`{op: remove, path: /webhooks/0/clientConfig/caBundle}`), ownersCheck, Failed, "it has no caBundle"},
		{
			"its rules miss creations", configured(`{op: replace, path: /webhooks/0/rules/0/operations, value: [UPDATE]}`), ownersCheck, Failed,
			"none of its rules matches",
		},
		{
			"it leaves out the namespace", configured(`{op: add, path: /webhooks/0/namespaceSelector, value: {matchLabels: {a: b}}}`),
			ownersCheck, Unchecked, "leaves out the namespace shop",
		},
		{
			"the Service is gone", skipped(removed("v1", "Service", "capiguard")), ownersCheck, Failed,
			"there is no Service capiguard-system/capiguard",
		},
		{
			"no pod is ready", skipped(patched("discovery.k8s.io/v1", "EndpointSlice", "capiguard",
				`{op: replace, path: /endpoints/0/conditions/ready, value: false}`)), ownersCheck, Failed, "has no ready pod",
		},
		{"nothing explains its silence", skipped(func(*fakeCluster) {}), ownersCheck, Failed, "the server is down, out of reach or not trusted"},
		{
			"its silence counts though the caller cannot see why", skipped(func(f *fakeCluster) { f.hidden = []string{"capiguard"} }),
			ownersCheck, Failed, "could not be read to say why",
		},
		{
			"a webhook answers but cannot judge", func(f *fakeCluster) { f.failure = "the cache is cold" }, ownersCheck, Failed,
			"could not judge it: the cache is cold",
		},
		{
			"something stops a canary", func(f *fakeCluster) { f.refusals["MachineDeployment"] = errors.New("frozen") }, ownersCheck, Unchecked,
			"MachineDeployment was stopped: frozen",
		},
		{"a kind is not installed", func(f *fakeCluster) {
			f.refusals["KubeadmControlPlane"] = &meta.NoKindMatchError{}
		}, ownersCheck, OK, "answered for MachineDeployment"},
		{"a kind requires more than its canary has", func(f *fakeCluster) {
			f.owners = append(f.owners, &kinds.Kind{
				GroupVersionKind: schema.GroupVersionKind{Group: metal, Version: "v1", Kind: "Herd"}, Resource: "herds",
				Fields: []kinds.Field{{Path: "spec.breed", Traits: kinds.Cloned}},
			})
			f.refusals["Herd"] = errors.New("spec.breed is required")
		}, ownersCheck, Unchecked, "Herd was stopped: spec.breed is required"},

		{
			"its rules miss updates, which are not tried",
			edited(`{op: replace, path: /webhooks/0/rules/0/operations, value: [CREATE]}`),
			ownersCheck, Failed, "its rules do not match UPDATE of ",
		},
		{
			"a rule has gained a group",
			edited(`{op: add, path: /webhooks/0/rules/0/apiGroups/-, value: a.io}`),
			ownersCheck, OK, "answered",
		},
		{"its rules cannot be read", hiding("capiguard"), ownersCheck, Unchecked, "grant me"},
		{
			"the policy admits all", policy("", `replace, path: /spec/validations/0/expression, value: "true"`),
			policyCheck, Failed, "not the shipped",
		},
		{
			"it is for nobody", policy("", `replace, path: /spec/matchConditions/0/expression, value: "false"`),
			policyCheck, Failed, "not the shipped",
		},
		{
			"its binding selects", policy("Binding", `add, path: /spec/matchResources, value: {objectSelector: {matchLabels: {a: b}}}`),
			policyCheck, Failed, "has a selector",
		},

		{
			"the Lease has run out", patched("coordination.k8s.io/v1", "Lease", "capiguard",
				`{op: replace, path: /spec/renewTime, value: "2030-01-01T11:00:00.000000Z"}`), "leader", Failed, "conditions are frozen",
		},
		{
			"the server has no role", removed("rbac.authorization.k8s.io/v1", "ClusterRole", "capiguard"), "rights", Failed,
			"create on machines; patch on clusters/status",
		},

		{
			"the policy is gone", removed(admission, "ValidatingAdmissionPolicy", shipped.Policy), policyCheck, Failed,
			"there is no such ValidatingAdmissionPolicy,",
		},
		{
			"its binding is gone", removed(admission, "ValidatingAdmissionPolicyBinding", shipped.Policy), policyCheck, Failed,
			"there is no such ValidatingAdmissionPolicyBinding",
		},
		{
			"its binding only audits", patched(admission, "ValidatingAdmissionPolicyBinding", shipped.Policy,
				`{op: replace, path: /spec/validationActions, value: [Audit]}`), policyCheck, Failed, "its binding does not deny",
		},
		{
			"the caller may not read it", func(f *fakeCluster) { f.hidden = []string{shipped.Policy} }, policyCheck, Unchecked,
			"grant me get on things",
		},
		{
			"it has lost a shipped group", patched(admission, "ValidatingAdmissionPolicy", shipped.Policy,
				`{op: remove, path: /spec/matchConstraints/resourceRules/0}`), policyCheck, Failed, "create on machines in cluster.x-k8s.io",
		},
		{"the chart's policy holds another group", func(f *fakeCluster) {
			f.serve(metal, "Rack")
			f.grant("create", metal, `"*"`)
			creations := []write{{"CREATE", schema.GroupResource{Group: metal, Resource: "*"}}}
			manifest, err := shipped.YAML(doctor{server: defaultServer}.groupPolicy(metal, creations)...)
			require.NoError(f.t, err)
			f.apply(strings.ReplaceAll(string(manifest), groupPolicyName(metal), shipped.ProvidersPolicy))
		}, policyCheck, OK, "bound to deny"},
		{"the caller may read only the first policy", func(f *fakeCluster) {
			f.serve(metal, "Rack")
			f.grant("create", metal, `"*"`)
			f.hidden = []string{shipped.ProvidersPolicy}
		}, policyCheck, Unchecked, "grant me get on things"},
		{"the caller may not read a provider's CRD", hiding("eksconfigtemplates." + kubeadmTemplate.Group), policyCheck, Unchecked, "grant me"},
		{"the caller may not read a control plane's CRD", func(f *fakeCluster) {
			f.serve(kinds.ControlPlaneGroup, "ToyControlPlane")
			f.hidden = []string{"toycontrolplanes." + kinds.ControlPlaneGroup}
		}, "control plane toycontrolplanes", Unchecked, "grant me get on things"},

		{
			"the protection is gone", removed(admission, "ValidatingAdmissionPolicy", shipped.ProtectionPolicy), protectionCheck, Failed,
			"there is no such ValidatingAdmissionPolicy, so the label capiguard.io/protect may protect nothing",
		},
		{
			"it has lost a rule", protection("", `remove, path: /spec/matchConstraints/resourceRules/0`),
			protectionCheck, Failed, "not the shipped one",
		},
		{
			"it has gained a match condition", protection("", `add, path: /spec/matchConditions, value: [{name: a, expression: "false"}]`),
			protectionCheck, Failed, "not the shipped one",
		},
		{
			"its binding selects fewer Clusters", protection("Binding", `add, path: /spec/paramRef/selector/matchLabels/a, value: b`),
			protectionCheck, Failed, "not the shipped one",
		},
		{"a Cluster with no label is on another provider", onMetal("false"), protectionCheck, OK, "bound to deny"},
		{"a protected Cluster is on that provider", onMetal("true"), protectionCheck, Failed, "does not match the API group " + metal + ", so"},
		{"the policy has gained that provider's group", func(f *fakeCluster) {
			onMetal("true")(f)
			protection("", `add, path: /spec/matchConstraints/resourceRules/2/apiGroups/-, value: `+metal)(f)
		}, protectionCheck, OK, "bound to deny"},
		{"the caller may not read the protection", hiding(shipped.ProtectionPolicy), protectionCheck, Unchecked, "grant me"},
		{
			"the tombstones are not guarded", removed(admission, "ValidatingAdmissionPolicyBinding", shipped.TombstonePolicy),
			"policy " + shipped.TombstonePolicy, Failed, "could write a tombstone",
		},
		{
			"their CRD is gone", removed("apiextensions.k8s.io/v1", "CustomResourceDefinition", shipped.TombstoneCRD().Name),
			"tombstones", Failed, "no deletion is recorded",
		},

		{"the namespace has no template to delete", withoutTemplate, deletionCheck, Untried, "a dry run needs a template to delete"},
		{"a webhook that cannot be tried has no CA", func(f *fakeCluster) {
			withoutTemplate(f)
			f.patch(object(admission, "ValidatingWebhookConfiguration", "capiguard"), `{op: remove, path: /webhooks/6/clientConfig/caBundle}`)
		}, deletionCheck, Failed, "it has no caBundle"},
		{
			"only kubeadm's templates are installed",
			removed("apiextensions.k8s.io/v1", "CustomResourceDefinition", "eksconfigtemplates."+kubeadmTemplate.Group),
			"webhook " + shipped.ProviderHistoryWebhook, Untried, "no kind that it sees is installed",
		},
		{"a mutating webhook is silent on a canary that the schema refuses later", func(f *fakeCluster) {
			f.silent = []string{shipped.ProviderHistoryWebhook}
			f.refusals["EKSConfigTemplate"] = apierrors.NewInvalid(schema.GroupKind{}, canaryName, nil)
		}, "webhook " + shipped.ProviderHistoryWebhook, Failed, "it was skipped"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFakeCluster(t)
			test.setUp(f)
			check := find(t, f.examine(), test.check)
			assert.Equal(t, test.result, check.Result)
			assert.Contains(t, check.Detail, test.detail)
		})
	}
}

func TestARightThatNoPolicyMatchesIsFoundAndItsCureWorks(t *testing.T) {
	for _, test := range []struct {
		name             string
		kinds            []string
		verbs, resources string
		want             string
	}{
		{"a whole group that has no templates", []string{"Rack"}, "create", `"*"`, ": create on * in " + metal},
		{
			"one resource of a provider", []string{"MetalMachine", "MetalMachineTemplate"}, "create", "metalmachines",
			": create on metalmachines in " + metal,
		},
		{"patches as well as creations", []string{"MetalMachineTemplate"}, "create, patch", `"*"`, ": create on * and patch on * in " + metal},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFakeCluster(t)
			f.serve(metal, test.kinds...)
			f.grant(test.verbs, metal, test.resources)
			check := find(t, f.examine(), policyCheck)
			assert.Equal(t, Failed, check.Result)
			assert.Contains(t, check.Detail, test.want)

			f.apply(check.Grant)
			assert.Equal(t, OK, find(t, f.examine(), policyCheck).Result)
		})
	}
}

func TestTheRightsThatAProviderNeedsComeWithAPolicyIfNoneMatchesThem(t *testing.T) {
	f := newFakeCluster(t)
	f.serve(metal, "MetalMachine", "MetalMachineTemplate")
	check := find(t, f.examine(), "provider "+metal)
	assert.Equal(t, "the server lacks get, list, watch on metalmachinetemplates; create on metalmachines; "+
		"the template webhook does not match MetalMachineTemplate", check.Detail)
	assert.Contains(t, check.Command, `"path":"/webhooks/1/rules/-"`)

	f.apply(check.Grant)
	report := f.examine()
	assert.NotContains(t, find(t, report, "provider "+metal).Detail, "lacks")
	assert.Equal(t, OK, find(t, report, policyCheck).Result)

	f.remove(object("rbac.authorization.k8s.io/v1", "ClusterRole", "capiguard"))
	grant := find(t, f.examine(), "provider bootstrap.cluster.x-k8s.io").Grant
	assert.Contains(t, grant, "kind: ClusterRole\n")
	assert.NotContains(t, grant, "Policy")
}

package preflight_test

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/preflight"
)

func classify(t *testing.T, subject preflight.Subject, answer error, stored ...client.Object) preflight.Finding {
	t.Helper()
	result := preflight.NewChecker(apiServer(answering(answer), stored...), preflight.Options{Account: account}).Check(t.Context(), subject)
	require.Len(t, result, 1)
	return result[0]
}

func wholeCluster(more ...client.Object) []client.Object {
	return append(more, cluster(), infraCluster())
}

func TestARefusalOfTheCloneIsDenied(t *testing.T) {
	const byProvider = " (webhook " + providerWebhook + ")"
	forbiddenByPolicy := fromPolicy("sshKeyName must be one of ops")
	forbiddenByPolicy.ErrStatus.Code, forbiddenByPolicy.ErrStatus.Reason = 403, metav1.StatusReasonForbidden

	for _, test := range []struct {
		name   string
		answer error
		cause  preflight.Cause
		detail string
		fields []string
	}{
		{
			"a webhook's field errors lose the probe's name", fromWebhook(invalid(slowDisk())), preflight.ByWebhook,
			"spec.rootVolume.throughput: throughput must be between 125 Mib/s and 2000 MiB/s" + byProvider, []string{"spec.rootVolume.throughput"},
		},
		{
			"a webhook's prose becomes one line", fromWebhook(status(400, "\n\nblocked:\n  spec.tags[0].key is reserved\x1b[0m")),
			preflight.ByWebhook,
			`blocked: spec.tags[0].key is reserved\x1b[0m` + byProvider, []string{"spec.tags[0].key"},
		},
		{
			"a webhook need not explain", status(400, `admission webhook "`+providerWebhook+`" denied the request without explanation`),
			preflight.ByWebhook,
			"without explanation" + byProvider, nil,
		},
		{
			"a webhook's talk of a quota is not the API server's", fromWebhook(status(403, "exceeded quota: vcpus")), preflight.ByWebhook,
			"exceeded quota: vcpus" + byProvider, nil,
		},
		{
			"an account that only starts like ours is another", fromWebhook(status(403, "ask "+account+"-admin")), preflight.ByWebhook,
			"ask " + account + "-admin" + byProvider, nil,
		},
		{"a policy says Invalid", fromPolicy("sshKeyName must be one of ops"), preflight.ByPolicy,
			"sshKeyName must be one of ops (policy house)", nil},
		{"a policy says Forbidden", forbiddenByPolicy, preflight.ByPolicy, "sshKeyName must be one of ops (policy house)", nil},
		{
			"the schema's errors are put in order, less its note on rules",
			invalid(
				field.NotSupported(field.NewPath("spec", "tenancy"), "mine", []string{"default"}),
				field.Required(field.NewPath("spec", "instanceType"), ""),
				field.Invalid(nil, nil,
					"some validation rules were not checked because the object was invalid; correct the existing errors to complete validation"),
			), preflight.BySchema,
			`spec.instanceType: Required value, spec.tenancy: Unsupported value: "mine": supported values: "default"`,
			[]string{"spec.instanceType", "spec.tenancy"},
		},
		{
			"strict decoding finds an unknown field",
			apierrors.NewBadRequest(`AWSMachine in version "v1beta2" cannot be handled as a AWSMachine: strict decoding error: ` +
				`unknown field "spec.sshKey"`),
			preflight.BySchema, `unknown field "spec.sshKey"`, []string{"spec.sshKey"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := classify(t, only(preflight.Infrastructure, md()), test.answer,
				wholeCluster(policy("house", requiring("object.spec.sshKeyName == 'ops'")))...)
			assert.Equal(t, preflight.Denied, f.Verdict)
			assert.Equal(t, test.cause, f.Cause)
			assert.Equal(t, test.detail, f.Detail)
			assert.Equal(t, test.fields, f.Fields)
		})
	}
}

func TestAnyOtherAnswerIsUnchecked(t *testing.T) {
	terminating := forbidden("unable to create new content in namespace shop because it is being terminated")
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}

	for _, test := range []struct {
		name   string
		answer error
		cause  preflight.Cause
		detail string
	}{
		{
			"we lack a right, and say what to grant",
			forbidden(`User "` + account + `" cannot create resource "awsmachines" in API group "` + infraGroup + `" in the namespace "shop"`),
			preflight.NoRights,
			"grant " + account + ` get, list and watch on awsmachinetemplates and create on awsmachines in the API group "` + infraGroup + `"`,
		},
		{
			"a quota is used up", forbidden("exceeded quota: machines, requested: count/awsmachines=1, used: count/awsmachines=5, " +
				"limited: count/awsmachines=5"),
			preflight.Quota, "the ResourceQuota machines has no room for it",
		},
		{
			"a quota has not been counted yet", forbidden("status unknown for quota: machines, resources: count/awsmachines"),
			preflight.Quota, "the ResourceQuota machines has no room for it",
		},
		{"the name is taken", apierrors.NewAlreadyExists(awsMachines, workerProbe), preflight.Failed,
			"the API server answered with status 409 AlreadyExists"},
		{"we are throttled", apierrors.NewTooManyRequests("try again later", 1), preflight.Failed,
			"the API server answered with status 429 TooManyRequests"},
		{"our token has expired", apierrors.NewUnauthorized("Unauthorized"), preflight.Failed,
			"the API server answered with status 401 Unauthorized"},
		{"etcd fails", apierrors.NewInternalError(errors.New("etcdserver: leader changed")), preflight.Failed,
			"the API server answered with status 500 InternalError"},
		{"an unknown plugin refuses", forbidden("not today"), preflight.Failed, "the API server answered with status 403 Forbidden"},
		{"a webhook reports a conflict", fromWebhook(status(409, "spec.name is taken")), preflight.Failed,
			"the webhook " + providerWebhook + " failed with status 409"},
		{"a webhook throttles us", fromWebhook(status(429, "spec.ami: slow down")), preflight.Failed,
			"the webhook " + providerWebhook + " failed with status 429"},
		{
			"a webhook lacks rights of its own",
			fromWebhook(status(500, `User "capa" cannot list resource "awsclusters" in API group "infrastructure.cluster.x-k8s.io"`)),
			preflight.Failed, "the webhook " + providerWebhook + " failed with status 500",
		},
		{"a webhook panics", fromWebhook(status(500, "panic: spec.ami is nil [recovered]")), preflight.Failed,
			"the webhook " + providerWebhook + " failed with status 500"},
		{
			"a webhook is down",
			apierrors.NewInternalError(errors.New(`failed calling webhook "` + providerWebhook + `": failed to call webhook: Post ` +
				`"https://127.0.0.1:41873/validate": connection refused`)),
			preflight.WebhookDown, "the webhook " + providerWebhook + " does not answer",
		},
		{
			"a conversion webhook is down", status(500, "conversion webhook for "+infraGroup+"/v1beta1, Kind=AWSMachine failed: connection refused"),
			preflight.WebhookDown, "the conversion webhook for AWSMachine failed",
		},
		{
			"a webhook has side effects", apierrors.NewBadRequest(`admission webhook "audit.example.com" does not support dry run`),
			preflight.Failed, `admission webhook "audit.example.com" does not support dry run`,
		},
		{"the namespace is missing", apierrors.NewNotFound(corev1.Resource("namespaces"), "shop"), preflight.NamespaceNotFound,
			"the namespace shop does not exist"},
		{"the namespace is going", terminating, preflight.NamespaceNotFound, "its namespace is being deleted"},
		{"the clone's kind is not discovered", &meta.NoKindMatchError{}, preflight.KindNotInstalled, "the API server does not serve it"},
		{"the clone's kind has gone", status(404, "the server could not find the requested resource"), preflight.KindNotInstalled,
			"the API server does not serve it"},
		{"the API server times out", apierrors.NewTimeoutError("request did not complete", 0), preflight.Timeout, "no answer came in time"},
		{"the client times out", &url.Error{Op: "Post", Err: context.DeadlineExceeded}, preflight.Timeout, "no answer came in time"},
		{"the API server is down", &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, preflight.Failed, "the API server could not be reached"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := classify(t, only(preflight.Infrastructure, md()), test.answer, wholeCluster()...)
			assert.Equal(t, preflight.Unchecked, f.Verdict)
			assert.Equal(t, test.cause, f.Cause)
			assert.Equal(t, test.detail, f.Detail)
		})
	}
}

func TestARefusalOfTheProbeIsUnchecked(t *testing.T) {
	const onlyCAPI = "request.userInfo.username.startsWith('system:serviceaccount:capi-system:')"
	house := func(spec admissionv1.ValidatingAdmissionPolicySpec) []client.Object {
		return wholeCluster(policy("house", spec))
	}
	conditions := []admissionv1.MatchCondition{{Expression: "!" + onlyCAPI}}
	workers := only(preflight.Infrastructure, md())
	notFound := func() error { return fromWebhook(status(403, "failed to find the cluster")) }

	for _, test := range []struct {
		name    string
		subject preflight.Subject
		answer  error
		stored  []client.Object
		cause   preflight.Cause
	}{
		{"it names our account", workers, fromWebhook(status(403, account+" may not set spec.ami")), wholeCluster(), preflight.AboutCaller},
		{"it names our account as a path", workers, fromWebhook(status(403, "capiguard-system/capiguard is no controller")), wholeCluster(),
			preflight.AboutCaller},
		{"its policy reads userInfo", workers, fromPolicy("only CAPI"), house(requiring(onlyCAPI)), preflight.AboutCaller},
		{"its policy reads dryRun", workers, fromPolicy("no"), house(requiring("!request.dryRun")), preflight.AboutCaller},
		{
			"its policy asks the authorizer in a variable", workers, fromPolicy("only CAPI"),
			house(admissionv1.ValidatingAdmissionPolicySpec{
				Variables: []admissionv1.Variable{{Expression: "authorizer.requestResource.check('own').allowed()"}},
			}),
			preflight.AboutCaller,
		},
		{
			"its policy matches on who asks", workers, fromPolicy("only CAPI"),
			house(admissionv1.ValidatingAdmissionPolicySpec{MatchConditions: conditions}), preflight.AboutCaller,
		},
		{
			"its webhook matches on who asks", workers, fromWebhook(invalid(slowDisk())),
			wholeCluster(&admissionv1.ValidatingWebhookConfiguration{
				ObjectMeta: metav1.ObjectMeta{Name: "provider"},
				Webhooks:   []admissionv1.ValidatingWebhook{{Name: providerWebhook, MatchConditions: conditions}},
			}), preflight.AboutCaller,
		},
		{"its policy is misconfigured", workers, fromPolicy("failed to configure binding: no params found"), house(requiring("true")),
			preflight.Failed},

		{"it names the made-up MachineSet", workers, fromWebhook(status(403, `MachineSet "shop-workers-guard" not found`)), wholeCluster(),
			preflight.AboutStandIn},
		{
			"it names the stand-in Cluster", preflight.StandIn(machineTemplate(), preflight.Infrastructure),
			fromWebhook(status(403, `spec.subnet: Cluster "capiguard-stand-in" has none`)), nil, preflight.AboutStandIn,
		},
		{
			"its policy wants labels that only an owner would give", preflight.StandIn(machineTemplate(), preflight.Infrastructure),
			fromPolicy("who pays?"), house(requiring("'cost-center' in object.metadata.labels")), preflight.AboutStandIn,
		},
		{
			"it misses the Machine's other clones", only(preflight.Machine, md()),
			fromWebhook(status(403, `spec.infrastructureRef: AWSMachine "`+workerProbe+`" not found`)), wholeCluster(), preflight.AboutStandIn,
		},
		{
			"it wants a failure domain before the infrastructure has any", only(preflight.Machine, kcp()),
			fromPolicy("spread out"), house(requiring("has(object.spec.failureDomain)")), preflight.AboutStandIn,
		},
		{"a webhook names no field while the Cluster is missing", workers, notFound(), nil, preflight.AboutStandIn},
		{"a webhook names no field while the InfraCluster is missing", workers, notFound(), []client.Object{cluster()}, preflight.AboutStandIn},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := classify(t, test.subject, test.answer, test.stored...)
			assert.Equal(t, preflight.Unchecked, f.Verdict)
			assert.Equal(t, test.cause, f.Cause, f.Detail)
		})
	}
}

func TestARefusalByAPolicyThatCannotBeReadIsUnchecked(t *testing.T) {
	c := readingPolicies(apiServer(answering(fromPolicy("only CAPI"))), apierrors.NewServiceUnavailable("shutting down"))
	f := preflight.NewChecker(c, preflight.Options{}).Check(t.Context(), only(preflight.Infrastructure, md()))[0]
	assert.Equal(t, preflight.Unchecked, f.Verdict)
	assert.Contains(t, f.Detail, "could not be read")
	assert.Contains(t, f.Detail, "only CAPI (policy house)")
}

func TestAWebhookThatNamesAFieldIsBelievedWithNoCluster(t *testing.T) {
	f := classify(t, preflight.StandIn(machineTemplate(), preflight.Infrastructure), fromWebhook(invalid(slowDisk())))
	assert.Equal(t, preflight.Denied, f.Verdict)
}

func TestOnlyListedSourcesAreIgnored(t *testing.T) {
	for _, test := range []struct {
		name, ignored string
		answer        error
		want          preflight.Cause
	}{
		{"a webhook is listed", providerWebhook, fromWebhook(invalid(slowDisk())), preflight.Ignored},
		{"a policy is listed", "house", fromPolicy("no"), preflight.Ignored},
		{"another source is listed", "house", fromWebhook(invalid(slowDisk())), preflight.ByWebhook},
		{"the schema has no name to list", "", invalid(slowDisk()), preflight.BySchema},
	} {
		t.Run(test.name, func(t *testing.T) {
			checker := preflight.NewChecker(apiServer(answering(test.answer)), preflight.Options{IgnoreDenialsFrom: []string{test.ignored}})
			f := checker.Check(t.Context(), only(preflight.Infrastructure, md()))[0]
			assert.Equal(t, test.want, f.Cause)
			assert.Equal(t, test.want == preflight.Ignored, f.Verdict == preflight.Unchecked)
		})
	}
}

func TestALongRefusalIsCut(t *testing.T) {
	f := classify(t, only(preflight.Infrastructure, md()), fromWebhook(status(403, strings.Repeat("no ", 5000))), wholeCluster()...)
	assert.Equal(t, preflight.Denied, f.Verdict)
	assert.Less(t, len(f.Detail), 1100)
}

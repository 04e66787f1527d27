package bench

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// answers times our webhooks alone, called as the API server calls them.
func (b *bench) answers(ctx context.Context) error {
	md := timed.pool("workers")
	if err := errors.Join(b.fillHistory(ctx, md), b.settle(ctx), b.Client.Get(ctx, client.ObjectKeyFromObject(md), md)); err != nil {
		return err
	}
	relabelled, errRelabelled := reviewOf(md, relabel(1), false)
	// The same real write, sent again, would get its first answer, as a retry does.
	probed, errProbed := reviewOf(md, relabel(1), true)
	scaled, errScaled := reviewOf(md, scale(1), false)
	bare, reading, errBare := b.bareProbes(ctx, timed, md)
	if err := errors.Join(errRelabelled, errProbed, errScaled, errBare); err != nil {
		return err
	}
	call := func(port proc.Port, path string, review []byte, words string) work {
		return expect(b.direct, http.MethodPost, "https://"+port.Address()+path, review, http.StatusOK, words)
	}
	const allowed, upstream = `"allowed":true`, "-cluster-x-k8s-io-v1beta2-machinedeployment"
	ours, core := b.Server.Webhook, b.WebhookPorts[lab.CoreManager]

	history, errHistory := compare(ctx, b.Rounds, 200, call(ours, "/history", relabelled, `"patch":`),
		call(core, "/mutate"+upstream, relabelled, allowed))
	skip, errSkip := compare(ctx, b.Rounds, 200, call(ours, "/preflight/owners", scaled, allowed),
		call(core, "/validate"+upstream, scaled, allowed))
	probe, errProbe := compare(ctx, b.Rounds, 20, call(ours, "/preflight/owners", probed, allowed), bare)
	floor, errFloor := compare(ctx, b.Rounds, 10, reading, bare)
	unread := expect(b.direct, http.MethodPost, "https://"+ours.Address()+"/nothing", scaled, http.StatusNotFound, "")
	least, errLeast := compare(ctx, b.Rounds, 100, unread, call(core, "/validate"+upstream, scaled, allowed))
	if err := errors.Join(errHistory, errSkip, errProbe, errFloor, errLeast); err != nil {
		return err
	}
	b.report.note("A call to our server that no handler reads takes %.2f× as long as CAPI's validating webhook.",
		least.row("", "", .5, 0).Ratio)
	b.report.note("A bare client that first reads each template, as we must, takes %.2f× as long as one that does not.",
		floor.row("", "", .5, 0).Ratio)
	b.report.Rows = append(b.report.Rows,
		history.row("History's answer, with 20 revisions kept", "CAPI's defaulting webhook", .5, .75),
		history.row("The same, p99", "The same", .99, 0),
		skip.row("Preflight's answer, when no clone changes", "CAPI's validating webhook", .5, .75),
		probe.row("Preflight's answer, when it probes", "The same dry runs from a bare client", .5, 0))
	return nil
}

// reviewOf is the AdmissionReview for a patch to a stored pool.
func reviewOf(md *unstructured.Unstructured, patch []byte, dryRun bool) ([]byte, error) {
	old, errOld := json.Marshal(md)
	object, errObject := jsonpatch.MergePatch(old, patch)
	kind := metav1.GroupVersionKind(poolKind)
	resource := metav1.GroupVersionResource{Group: kind.Group, Version: kind.Version, Resource: capi.Resource(kind.Kind)}
	// The API server sends an object's members in order, which a merge does not keep.
	sorted := &unstructured.Unstructured{}
	errSorted := sorted.UnmarshalJSON(object)
	review, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: md.GetUID(), Kind: kind, RequestKind: &kind, Resource: resource, RequestResource: &resource,
			Namespace: md.GetNamespace(), Name: md.GetName(), Operation: admissionv1.Update, DryRun: &dryRun,
			UserInfo: authenticationv1.UserInfo{Username: lab.AdminUser, Groups: []string{"system:masters", "system:authenticated"}},
			Object:   runtime.RawExtension{Object: sorted}, OldObject: runtime.RawExtension{Raw: old},
			Options: runtime.RawExtension{Raw: []byte(`{"kind":"UpdateOptions","apiVersion":"meta.k8s.io/v1","fieldManager":"kubectl-patch"}`)},
		},
	})
	return review, errors.Join(errOld, errObject, errSorted, err)
}

// bareProbes sends a pool's clones together, ready made, under the server's
// account. Reading sends each only after a read of its template.
func (b *bench) bareProbes(ctx context.Context, s subject, md *unstructured.Unstructured) (bare, reading work, _ error) {
	config, err := clientcmd.BuildConfigFromFlags("", b.ServerKubeconfig())
	if err != nil {
		return nil, nil, err
	}
	account, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	var probes, readAndProbes []work
	recorder := interceptor.NewClient(b.Client,
		interceptor.Funcs{Create: func(_ context.Context, _ client.WithWatch, clone client.Object, _ ...client.CreateOption) error {
			body, err := json.Marshal(clone)
			kind := clone.GetObjectKind().GroupVersionKind()
			probe := expect(account, http.MethodPost, b.url(s, kind)+"?dryRun=All&fieldValidation=Strict&fieldManager=capiguard-preflight",
				body, http.StatusCreated, "")
			mu.Lock()
			defer mu.Unlock()
			probes = append(probes, probe)
			if name := clone.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation]; name != "" {
				kind.Kind += clusterv1.TemplateSuffix
				probe = inTurn(expect(account, http.MethodGet, b.url(s, kind)+"/"+name, nil, http.StatusOK, ""), probe)
			}
			readAndProbes = append(readAndProbes, probe)
			return err
		}})
	if result := preflight.NewChecker(recorder, preflight.Options{}).Check(ctx,
		preflight.Subject{Owner: md}); result.Verdict() != preflight.Admitted {
		return nil, nil, errors.New(result.String())
	}
	return together(probes), together(readAndProbes), nil
}

package doctor

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const noCABundle = "it has no caBundle, which cert-manager's cainjector should set"

// explainSilence looks for the reason why a canary was admitted with no reply.
// The API server knows it, but tells only its log.
func (d doctor) explainSilence(ctx context.Context, w webhook, kind schema.GroupVersionKind) (Result, string) {
	skipped := "it was skipped for a " + kind.Kind + ": "
	switch {
	case w.unread != nil:
		return Failed, skipped + "its configuration could not be read to say why: " + explain(w.unread)
	case w.absent != "":
		return Failed, w.absent
	case d.leftOut(ctx, w.entry.NamespaceSelector):
		return Unchecked, fmt.Sprintf("its namespaceSelector leaves out the namespace %s; name another with -n", d.namespace)
	case !w.matchesCanary(kind.GroupKind()):
		return Failed, skipped + "none of its rules matches that kind"
	case len(w.entry.ClientConfig.CABundle) == 0:
		return Failed, skipped + noCABundle
	}
	if fault := d.serviceFault(ctx, w.entry.ClientConfig.Service); fault != "" {
		return Failed, skipped + fault
	}
	return Failed, skipped + `the server is down, out of reach or not trusted; the API server's log has the cause under "failing open"`
}

// leftOut is false if it cannot look.
func (d doctor) leftOut(ctx context.Context, namespaces *metav1.LabelSelector) bool {
	var namespace corev1.Namespace
	if namespaces == nil || d.client.Get(ctx, client.ObjectKey{Name: d.namespace}, &namespace) != nil {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(namespaces)
	return err == nil && !selector.Matches(labels.Set(namespace.Labels))
}

// serviceFault is "" if it finds none, or cannot look.
func (d doctor) serviceFault(ctx context.Context, service *admissionv1.ServiceReference) string {
	if service == nil {
		return ""
	}
	key := client.ObjectKey{Namespace: service.Namespace, Name: service.Name}
	if apierrors.IsNotFound(d.client.Get(ctx, key, &corev1.Service{})) {
		return "there is no Service " + key.String()
	}
	var list discoveryv1.EndpointSliceList
	if d.client.List(ctx, &list, client.InNamespace(key.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: key.Name}) != nil {
		return ""
	}
	for _, slice := range list.Items {
		if slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }) {
			return ""
		}
	}
	return "the Service " + key.String() + " has no ready pod"
}
